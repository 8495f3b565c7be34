/*
 * A job's attempts: what stands between the runner, which decides, and the executor, which runs.
 * The worker and `mayfly --local` share it.
 */
#pragma once

#include <jansson.h>

#include "worker/delivery/runner.h"
#include "worker/run/executor.h"

typedef struct Attempts Attempts;

typedef enum AttemptEvent {
    ATTEMPT_STARTED,
    ATTEMPT_ENDED,     /* Step the runner soon. */
    ATTEMPT_DISCARDED, /* It ended without a verdict, and is not the last. */
} AttemptEvent;

/* Where attempts are made. */
typedef struct AttemptSite {
    Executor *executor;
    Runner *runner;
    const char *worker;
    void (*observe)(void *context, Attempts *attempts, AttemptEvent event);
    void *context;
} AttemptSite;

struct Attempts {
    RunnerJob queued; /* First, so that attempts_of() can cast it back. */
    const AttemptSite *site;
    Job *job;
    MaybeLong submitted_ms;

    Run *run;
    int number; /* The run's, once it has a slot, else 0. */
    int64_t started_ms;
    json_t *history; /* The attempts that ended without a verdict, or NULL. */
};

static inline Attempts *attempts_of(const RunnerJob *job) {
    return (Attempts *)job;
}

/* For a runner whose jobs are all Attempts. */
extern const AttemptPorts attempts_ports;

/* Marks the job as valid, and gives the runner its terms. `epoch_ms` is the time at `steady_ms`. */
void attempts_describe(Attempts *attempts, int64_t epoch_ms, int64_t steady_ms);
/* Frees the run, the job and the history. */
void attempts_clear(Attempts *attempts);

/* From the job's submission to the start of this attempt. */
int64_t attempts_queue_ms(const Attempts *attempts);

/* The history as JSON. The current attempt is in it as it will read if this worker dies. */
Bytes attempts_history_text(const Attempts *attempts, Arena *arena);
/* Replaces the history. Returns whether an attempt in it ended with its worker. */
bool attempts_restore_history(Attempts *attempts, Bytes text);

/* A new result for a job that was cancelled, is late, or has no attempt left. */
Result *attempts_explain(const Attempts *attempts, Conclusion conclusion);
/* Adds the worker, the count and the history, which the audit record borrows. */
void attempts_sign(const Attempts *attempts, Audit *audit);
