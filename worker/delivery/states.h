/* What a runner holds, and the changes of a job's state that runner.c and slots.c both make. */
#pragma once

#include "worker/delivery/job.h"

enum {
    /* The count of a harmless first attempt waits this long, so as not to slow the job's start. */
    RUNNER_COUNT_DELAY_MS = 4,
    RUNNER_FAILURES_MAX = 5, /* After so many jobs in a row, the fault is the worker's. */
    TAKE_ENDED_MAX = 64,
};

typedef enum RunOutcome {
    OUTCOME_FINAL,
    OUTCOME_FAULT,   /* The platform's, so worth another attempt. */
    OUTCOME_STOPPED, /* It ended because it was told to. */
    OUTCOME_UNABLE,  /* Rejected for what this worker lacks, and another may have. */
} RunOutcome;

typedef enum Readiness { READINESS_READY, READINESS_REJECTED, READINESS_UNABLE } Readiness;

/* Where a job's result comes from. */
typedef enum Conclusion {
    CONCLUSION_RUN, /* The run, or this worker's refusal of it. */
    CONCLUSION_INVALID,
    CONCLUSION_CANCELLED,
    CONCLUSION_DEADLINE,
    CONCLUSION_EXHAUSTED,
    CONCLUSION_PARKED,
    CONCLUSION_REPEATED,
} Conclusion;

/* A request for offers. It also wakes idle workers for the offers that it leaves. */
typedef struct Take {
    bool pending;
    size_t count;
    size_t interactive_count; /* At least `count`, and that many may come if all are interactive. */
    bool surveys;             /* It has no room, and looks at what others have refused. */
    /* Jobs that no longer occupy a slot. Valid only during the call of the port. */
    RunnerJob *ended[TAKE_ENDED_MAX];
    size_t ended_count;
    int64_t asked_ms;
    unsigned cancellations_seen;
} Take;

/* None of the ports but `conclude` may call back before it returns. */
typedef struct AttemptPorts {
    /* Sets up a new attempt. Unless it is ready, its result is the refusal. */
    Readiness (*prepare)(RunnerJob *job);
    /* Reserves a slot, unless that would delay `waiting`, an earlier job that did not fit. */
    bool (*admit)(RunnerJob *job, const RunnerJob *waiting);
    /* Answered by runner_run_ended(). */
    void (*start)(RunnerJob *job);
    void (*stop)(RunnerJob *job);
    /* Drops the attempt, with its slot and whatever it produced. */
    void (*withdraw)(RunnerJob *job);
} AttemptPorts;

typedef struct RunnerPorts {
    AttemptPorts attempts;
    void *context;
    /* Answered by runner_answered(). NULL for a runner that shares its jobs with no other. */
    void (*ask)(void *context, RunnerJob *job, LeaseRequest request);
    /* Answered by runner_concluded(). */
    void (*conclude)(void *context, RunnerJob *job, Conclusion conclusion);
    /* The job is the caller's again. */
    void (*forget)(void *context, RunnerJob *job);
    /* Answered by runner_granted() for each job, and then by runner_took(). In order with `ask`. */
    void (*take)(void *context, const Take *take);
} RunnerPorts;

typedef struct RunnerOptions {
    unsigned slots;
    int64_t lease_ms;
    void (*tell)(RunnerJob *job); /* Passes `said` on to its owner. May be NULL. */
} RunnerOptions;

/* As of the last step. */
typedef struct RunnerCensus {
    size_t ahead[LANE_COUNT]; /* Prepared jobs. */
    size_t running;
    size_t slotless;         /* These run too. */
    size_t active;           /* Jobs that a worker must see through before it stops. */
    int64_t oldest_start_ms; /* Of those that run. */
    bool running_alone;
    size_t unpublished_bytes;
} RunnerCensus;

/* Others may read it, and set what is marked. */
typedef struct Runner {
    RunnerOptions options;
    RunnerPorts ports;
    Phase phase;            /* Set. */
    bool redis_up;          /* Set, by requests that belong to no job. */
    unsigned cancellations; /* Raised when something was cancelled, somewhere. */
    /* Set, and raised by a failed request: Redis may lack cancellations, so no lease is taken. */
    bool cancellations_in_doubt;
    bool rung; /* Set: there are new offers, which it must take or tell others of. */
    int64_t now_ms;
    int64_t count_ms;             /* When the counts that are held back leave. */
    int64_t wake_ms;              /* What this step returns. */
    TAILQ_HEAD(, RunnerJob) jobs; /* In the order added. */
    TAILQ_HEAD(, RunnerJob) prepared;
    RunnerCensus census;

    Take take;
    bool starved;        /* The last take came short, so Redis will ring. */
    int64_t poll_ms;     /* When it takes though nobody rang. */
    int64_t paused_ms;   /* It takes nothing before this. */
    unsigned quick_ends; /* Of short jobs, lately. */
    int64_t faded_ms;
    unsigned failures; /* Jobs in a row that the platform failed here. */
} Runner;

/* A failing worker takes only one job now and then, until one gets a verdict. */
static inline bool runner_is_failing(const Runner *runner) {
    return runner->failures >= RUNNER_FAILURES_MAX;
}

/* The rest is for those two files alone. */

static inline bool runner_uses_leases(const Runner *runner) {
    return runner->ports.ask != NULL;
}

bool runner_may_ask(const Runner *runner, const RunnerJob *job);
void runner_ask(Runner *runner, RunnerJob *job, LeaseRequest request);
/* Has the runner step again by then. */
void runner_wake_by(Runner *runner, int64_t time_ms);

void runner_enter(Runner *runner, RunnerJob *job, RunnerState state);
void runner_start(Runner *runner, RunnerJob *job);
/* Takes back an attempt that has not started. */
void runner_withdraw(Runner *runner, RunnerJob *job);
/* Gives the job back to the fleet, with this request. */
void runner_pass(Runner *runner, RunnerJob *job, LeaseRequest request);
