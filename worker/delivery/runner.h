/*
 * The one scheduler, as a state machine with no I/O and no clock. It queues jobs, takes their
 * leases, gives them slots, runs and retries them, and holds each result until its owner has it.
 *
 *     v-------- platform fault --------.
 *   QUEUED -> PREPARED -> STARTING -> RUNNING -> CONCLUDING -> FINISHED -> LEAVING
 *     v         ^                                   ^
 *   BLOCKED ----'     any state before RUNNING -----'  when the result needs no run
 *
 * A job that it gives up is LEAVING until its lease is released.
 */
#pragma once

#include <sys/queue.h>

#include "worker/delivery/terms.h"

/* The count of a harmless first attempt waits this long, so as not to slow the job's start. */
enum { RUNNER_COUNT_DELAY_MS = 4 };

typedef enum RunnerState {
    RUNNER_QUEUED,
    RUNNER_BLOCKED,    /* Another runner has its lease, or another record has its identity. */
    RUNNER_PREPARED,   /* It has its lease, and waits for a slot. */
    RUNNER_STARTING,   /* It has a slot, and waits for Redis and Kafka to count the attempt. */
    RUNNER_RUNNING,    /* In a jail. */
    RUNNER_CONCLUDING, /* Its result is being put together. */
    RUNNER_FINISHED,
    RUNNER_LEAVING,
} RunnerState;

/* What the runner can ask of Redis for a job. Each bears repeating. */
typedef enum LeaseRequest {
    LEASE_NOTHING,
    LEASE_CLAIM,   /* Take the lease. */
    LEASE_KEEP,    /* Renew it, and store the count of attempts. */
    LEASE_CHECK,   /* Only learn whether the job is cancelled. */
    LEASE_RELEASE, /* Give the lease up, and store the count of attempts. */
    LEASE_PARK,    /* The same, leaving the result for the partition's next owner. */
    LEASE_SETTLE,  /* Remember the verdict and where its audit record is. */
} LeaseRequest;

typedef enum AnswerKind {
    ANSWER_FAILED, /* The request may or may not have taken effect. */
    ANSWER_DONE,
    ANSWER_BUSY,     /* CLAIM: ask again later. KEEP: the lease is lost. */
    ANSWER_PARKED,   /* CLAIM: done, and an earlier runner left the result. */
    ANSWER_REPEATED, /* CLAIM: the identity already has a verdict. */
} AnswerKind;

typedef struct LeaseAnswer {
    AnswerKind kind;
    bool cancelled;
    int attempts;     /* For a CLAIM: how many are used, or -1 if Redis has no count. */
    bool after_death; /* For a CLAIM: whether one of them ended with its worker. */
    bool taken_over;  /* For a CLAIM: whether any holder has let the lease expire. */
} LeaseAnswer;

typedef enum StopCause {
    STOP_NONE,
    STOP_CANCEL,
    STOP_HAND_BACK, /* Someone else will run it, or already has. */
} StopCause;

typedef enum RunOutcome {
    OUTCOME_FINAL,
    OUTCOME_FAULT,   /* The platform's, so worth another attempt. */
    OUTCOME_STOPPED, /* It ended because it was told to. */
} RunOutcome;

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

typedef struct RunnerJob {
    /* Set by whoever adds it. Times are on the clock that runner_step() is given. */
    Lane lane;
    int64_t received_ms;
    bool valid;
    bool has_network;
    bool slotless; /* An episode: it may run for hours, and holds no slot. */
    int max_attempts;
    MaybeLong deadline_ms;
    void *peer; /* For the `tell` port. */
    /* These two may be set at any time. */
    OwnerWord heard;
    bool cancelled;

    /* The state machine's. Others may read them. */
    TAILQ_ENTRY(RunnerJob) link;
    RunnerState state;
    RunnerWord said;
    int64_t since_ms; /* When it began to wait for a slot, or got one. */
    int64_t retry_ms; /* No request or new attempt before this. */
    int attempts;     /* With the one that is running. */
    int false_starts;
    StopCause stop;

    LeaseRequest asking; /* At most one request is on its way. */
    int64_t asked_ms;
    bool leased;
    int64_t renewed_ms;
    bool attempts_unsent;
    int64_t count_ms; /* They need not be sent before this. */
    bool after_death;
    bool taken_over;
    unsigned cancellations_seen;
} RunnerJob;

/* None of the ports but `conclude` may call back before it returns. */
typedef struct AttemptPorts {
    /* Sets up a new attempt. False if this worker refuses the job. */
    bool (*prepare)(RunnerJob *job);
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
} RunnerPorts;

typedef struct RunnerOptions {
    unsigned slots;
    int64_t lease_ms;
    void (*tell)(RunnerJob *job); /* Passes `said` on to its owner. May be NULL. */
} RunnerOptions;

/* As of the last step. */
typedef struct RunnerCensus {
    size_t ahead[LANE_COUNT]; /* Waiting jobs that have a lease or are asking for one. */
    size_t claiming[LANE_COUNT];
    size_t running;
    size_t slotless;         /* These run too, and are not among `running`. */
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
    int64_t now_ms;
    int64_t count_ms;             /* When the counts that are held back leave. */
    TAILQ_HEAD(, RunnerJob) jobs; /* In the order added. */
    RunnerCensus census;
} Runner;

void runner_init(Runner *runner, RunnerOptions options, RunnerPorts ports);
/* Forgets every job, whatever its state. */
void runner_clear(Runner *runner);

/* How many of a lane's waiting jobs may hold a lease. */
size_t runner_ahead_max(unsigned slots);

/* The job starts with the attempts that its owner's word gives. */
void runner_add(Runner *runner, RunnerJob *job);
/* Does whatever the events so far allow. Returns when to step again without one, or INT64_MAX. */
int64_t runner_step(Runner *runner, int64_t now_ms);

void runner_answered(Runner *runner, RunnerJob *job, LeaseAnswer answer);
void runner_run_ended(Runner *runner, RunnerJob *job, RunOutcome outcome, bool program_started);
void runner_concluded(Runner *runner, RunnerJob *job, size_t result_bytes);
