/*
 * A job as the runner has it. A job of this worker's own partitions is offered to the fleet, and is
 * followed until its result is back. A job that the worker takes from the offers is run, whether it
 * is its own or a foreign one, which exists here only from PREPARED on.
 *
 *     .---------------------- PASSING <-------------------.
 *     v                          ^                        |
 *   QUEUED -> OFFERED ------> PREPARED -> STARTING -> RUNNING -> CONCLUDING -> FINISHED -> LEAVING
 *     v        ^   v                                                 ^
 *   BLOCKED ---'  ELSEWHERE -- parked, or the result needs no run ---'
 */
#pragma once

#include <sys/queue.h>

#include "worker/delivery/terms.h"

typedef enum RunnerState {
    RUNNER_QUEUED,
    RUNNER_OFFERED,    /* It waits in Redis. */
    RUNNER_SET_ASIDE,  /* The same, after some worker could not run it. */
    RUNNER_BLOCKED,    /* Another record has its identity. */
    RUNNER_ELSEWHERE,  /* Another runner has its lease. */
    RUNNER_PREPARED,   /* It has its lease, and waits for a slot. */
    RUNNER_STARTING,   /* It has a slot, and waits for its attempt to be counted. */
    RUNNER_RUNNING,    /* In a jail. */
    RUNNER_PASSING,    /* It is being given back to the fleet. */
    RUNNER_CONCLUDING, /* Its result is being put together. */
    RUNNER_FINISHED,
    RUNNER_LEAVING,
} RunnerState;

/* What the runner can ask of Redis for a job. Each bears repeating. */
typedef enum LeaseRequest {
    LEASE_NOTHING,
    LEASE_CLAIM,   /* As its owner: offer it, or take the lease if its result needs no run. */
    LEASE_KEEP,    /* Renew the lease, and store the count of attempts. */
    LEASE_RELEASE, /* Store the count, give the lease up, and offer the job again. */
    LEASE_DROP,    /* The same, but leave the offering to its owner, if it has one. */
    LEASE_FAIL,    /* Release it for the workers that have not failed it. */
    LEASE_REFUSE,  /* Release it for the workers that have not refused its like, if any. */
    LEASE_SPARE,   /* Release it if some other worker is idle. */
    LEASE_PARK,    /* Give the lease up, leaving the result for the owner. */
    LEASE_SETTLE,  /* Remember the verdict and where its audit record is. */
} LeaseRequest;

typedef enum AnswerKind {
    ANSWER_FAILED, /* The request may or may not have taken effect. */
    ANSWER_DONE,   /* The lease is ours, or for PARK and SETTLE it was. */
    ANSWER_BUSY,   /* The lease is not ours. CLAIM: another record has the identity. */
    /* The rest answer only a CLAIM. */
    ANSWER_PARKED,   /* Done, and another runner left the result. */
    ANSWER_REPEATED, /* The identity already has a verdict. */
    ANSWER_OFFERED,
    ANSWER_SET_ASIDE,
    ANSWER_ELSEWHERE,
    ANSWER_UNKNOWN, /* Redis lacks the job itself, which only a QUEUED one sends along. */
} AnswerKind;

typedef struct LeaseAnswer {
    AnswerKind kind;
    bool cancelled;
    /* How many are used, or -1 if Redis has no count. For a KEEP, how many Kafka has noted. */
    int attempts;
    bool after_death; /* With a new lease: whether an attempt ended with its worker. */
    bool taken_over;  /* With a new lease: whether any holder has let it expire. */
} LeaseAnswer;

typedef enum StopCause {
    STOP_NONE,
    STOP_CANCEL,
    STOP_HAND_BACK, /* Someone else will run it, or already has. */
} StopCause;

typedef struct RunnerJob {
    /* Set by whoever adds it. Times are on the clock that runner_step() is given. */
    Lane lane;
    int64_t received_ms;
    bool valid;
    bool unreadable; /* A foreign job whose schema is still being looked up. */
    bool has_network;
    bool slotless; /* An episode: it may run for hours, and holds no slot. */
    int max_attempts;
    MaybeLong deadline_ms;
    void *peer; /* For the `tell` port. NULL for a job that no owner here has read. */
    /* These two may be set at any time. */
    OwnerWord heard;
    bool cancelled;

    /* The state machine's. Others may read them. */
    TAILQ_ENTRY(RunnerJob) link;
    TAILQ_ENTRY(RunnerJob) prepared_link;
    RunnerState state;
    RunnerWord said;
    int64_t since_ms; /* When it began to wait for a slot, or got one. */
    int64_t retry_ms; /* No request or new attempt before this. */
    int attempts;     /* With the one that is running. */
    int false_starts;
    StopCause stop;
    bool unfit;     /* It had a slot to take, and lacked memory or CPUs. */
    bool uncharged; /* Its last run was a refusal, and is left out of `attempts`. */

    LeaseRequest asking;  /* At most one request is on its way. */
    LeaseRequest parting; /* While PASSING. */
    int64_t asked_ms;
    bool stale; /* Redis knows more of it than the last answer said. */
    bool leased;
    bool occupying; /* It counts toward its tenant's and its batch's share. */
    int64_t renewed_ms;
    bool attempts_unsent;
    int64_t count_ms; /* They need not be sent before this. */
    int permitted;    /* The attempt that Kafka has noted, as it was told to or heard from Redis. */
    bool after_death;
    bool taken_over;
    unsigned cancellations_seen;
} RunnerJob;

static inline bool job_is_foreign(const RunnerJob *job) {
    return job->heard.demand == DEMAND_FOREIGN;
}

static inline bool job_is_late(const RunnerJob *job, int64_t now_ms) {
    return job->deadline_ms.set && now_ms >= job->deadline_ms.value;
}

/* What a CLAIM passes on to the runner that waits for Kafka's count, or 0. */
static inline int job_permit(const RunnerJob *job) {
    return job->heard.noted_attempts == job->attempts ? job->attempts : 0;
}

/* Taking over a last attempt gives only an error, so its lease lasts this many times as long. */
static inline int job_lease_factor(const RunnerJob *job) {
    return job->attempts >= job->max_attempts ? 3 : 1;
}
