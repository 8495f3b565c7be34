/*
 * From how a jail ended to a status, a reason and a message. The status rests on the kernel's
 * evidence alone; what the program printed can only add advice to the message.
 */
#pragma once

#include "worker/run/step/output.h"

typedef struct Evidence {
    const Job *job;
    const Plan *plan;
    bool is_build;
    const char *command;
    const Limits *limits;
    int64_t timeout_ms; /* Below the limit when total_timeout was running out. */
    JailOutcome outcome;
    Mismatch mismatch;
    const Connection *refused; /* The first that the proxy refused, or NULL. */
} Evidence;

/* Fills in all of `run` but its streams, which must be set. */
void verdict_reach(const Evidence *evidence, Arena *arena, RunResult *run);

/* The wall time that counts against the job: not what it spent waiting for a CPU it was due. */
int64_t verdict_charged_ms(const JailOutcome *outcome);

/* Says that the build and the cases together ran out of time. */
void verdict_out_of_total_time(const Plan *plan, Arena *arena, RunResult *run);
