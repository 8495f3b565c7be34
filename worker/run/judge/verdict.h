/*
 * From how a jail ended to a status, a reason and a message. What the program printed never makes
 * a pass: at most it tells one failure from another.
 */
#pragma once

#include "worker/run/judge/evidence.h"

/* Fills in all of `run` but its streams, which must be set. */
void verdict_reach(const Evidence *evidence, Arena *arena, RunResult *run);

/* The wall time that counts against the job: not what it spent waiting for a CPU it was due. */
int64_t verdict_charged_ms(const JailOutcome *outcome);

/* If a step that timed out had too little of its time, says so in `run` and returns true. */
bool verdict_doubt_timeout(int64_t charged_ms, int64_t timeout_ms, Arena *arena, RunResult *run);

/* Says that the build and the cases together ran out of time. */
void verdict_out_of_total_time(const Plan *plan, Arena *arena, RunResult *run);
