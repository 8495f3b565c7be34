/* The life of one job, as blocking code on the job's own thread. */
#pragma once

#include "worker/run/step/context.h"
#include "worker/run/step/terminal.h"

typedef struct Task {
    const RunServices *services;
    const Job *job;
    Plan plan;
    const RunTerminal *terminal; /* For a shell. */
    int cancel_fd;               /* Readable once the run is cancelled. */
    int64_t started_us;

    /* What task_execute fills in. */
    Result *result;
    const char *packages_digest; /* In the result's arena. */
    CallRecords calls;           /* Likewise. */
    bool program_started;
    int64_t setup_us, run_us;
} Task;

/* A cancelled result is left for the caller to explain. */
void task_execute(Task *task);

/* The longest that task_execute can take. */
int64_t task_worst_case_ms(const Task *task);
