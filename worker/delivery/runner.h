/*
 * The one scheduler, as a state machine with no I/O and no clock. It offers its owner's jobs, takes
 * offers when it has room, runs them, and holds each result until an owner or Redis has it.
 * runner.c moves each job through the states of job.h, and slots.c decides what starts.
 */
#pragma once

#include "worker/delivery/states.h"

void runner_init(Runner *runner, RunnerOptions options, RunnerPorts ports);
/* Forgets every job, whatever its state. */
void runner_clear(Runner *runner);

/* The job starts with the attempts that its owner's word gives. */
void runner_add(Runner *runner, RunnerJob *job);
/* Does whatever the events so far allow. Returns when to step again without one, or INT64_MAX. */
int64_t runner_step(Runner *runner, int64_t now_ms);

void runner_answered(Runner *runner, RunnerJob *job, LeaseAnswer answer);
void runner_run_ended(Runner *runner, RunnerJob *job, RunOutcome outcome, bool program_started);
void runner_concluded(Runner *runner, RunnerJob *job, size_t result_bytes);

/* Whether a lease that was taken may go to this job of the same record. If not, add a foreign one.
 */
bool runner_can_adopt(const RunnerJob *job);
void runner_granted(Runner *runner, RunnerJob *job, LeaseAnswer answer);
/* `count` is -1 if the request failed. */
void runner_took(Runner *runner, int count);

/* News of an own job: another runner has it, with these attempts; or with -1, ask about it. */
void runner_heard_of(Runner *runner, RunnerJob *job, int attempts);
/* Redis has dropped its offers. */
void runner_offer_again(Runner *runner);
