/*
 * One job record on its way to one result, as the delivery state machine sees it.
 *
 *     v-------- platform fault --------.
 *   QUEUED -> LEASED -> STARTING -> RUNNING -> CONCLUDING -> FINISHED -> COMMITTING -> SETTLING
 *     v         ^                                  ^            ^-- aborted --'
 *   BLOCKED ----'  any state before RUNNING -------'  when the result needs no run
 *
 * A ticket that this worker gives up is LEAVING until its lease is released.
 */
#pragma once

#include <sys/queue.h>

#include "common/model/job.h"

enum { LANE_COUNT = LANE_INTERACTIVE + 1 };

typedef enum TicketState {
    TICKET_QUEUED,     /* Read ahead. */
    TICKET_BLOCKED,    /* Another worker has its lease, or another record has its identity. */
    TICKET_LEASED,     /* Waiting for a slot. */
    TICKET_STARTING,   /* It has a slot, and waits for Redis to count the attempt. */
    TICKET_RUNNING,    /* In a jail. */
    TICKET_CONCLUDING, /* Its result is being put together. */
    TICKET_FINISHED,   /* Its result waits for a transaction. */
    TICKET_COMMITTING, /* In the transaction. */
    TICKET_SETTLING,   /* Its result is visible, and Redis has yet to learn that. */
    TICKET_LEAVING,
} TicketState;

/* What a ticket can ask of Redis. Each bears repeating. */
typedef enum Request {
    REQUEST_NONE,
    REQUEST_CLAIM,   /* Take the lease. */
    REQUEST_KEEP,    /* Renew it, and store the count of attempts. */
    REQUEST_CHECK,   /* Only learn whether the job is cancelled. */
    REQUEST_RELEASE, /* Give the lease up, and store the count of attempts. */
    REQUEST_PARK,    /* The same, leaving the result for the partition's next owner. */
    REQUEST_SETTLE,  /* Remember the verdict and where its audit record is. */
} Request;

typedef enum AnswerKind {
    ANSWER_FAILED, /* The request may or may not have taken effect. */
    ANSWER_DONE,
    ANSWER_BUSY,     /* CLAIM: ask again later. KEEP: the lease is lost. */
    ANSWER_PARKED,   /* CLAIM: done, and an earlier owner left the result. */
    ANSWER_REPEATED, /* CLAIM: the identity already has a verdict. */
} AnswerKind;

typedef struct Answer {
    AnswerKind kind;
    bool cancelled;
    int attempts;     /* For a CLAIM: how many are used. */
    bool after_death; /* For a CLAIM: whether one of them ended with its worker. */
    bool taken_over;  /* For a CLAIM: whether any holder has let the lease expire. */
} Answer;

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

/* Where a ticket's result comes from. */
typedef enum Ending {
    ENDING_RUN, /* The run, or this worker's refusal of it. */
    ENDING_INVALID,
    ENDING_CANCELLED,
    ENDING_DEADLINE,
    ENDING_EXHAUSTED,
    ENDING_PARKED,
    ENDING_REPEATED,
} Ending;

typedef struct Place {
    Lane lane; /* Each lane is one topic. */
    int32_t partition;
} Place;

static inline bool place_equal(Place a, Place b) {
    return a.lane == b.lane && a.partition == b.partition;
}

typedef struct Ticket {
    /* Set by whoever read the record. Times are on the clock that delivery_step() is given. */
    Place place;
    int64_t offset;
    size_t bytes;
    int64_t received_ms;
    bool valid;
    bool has_network;
    int max_attempts;
    MaybeLong deadline_ms;

    /* The state machine's. Others may read them. */
    TAILQ_ENTRY(Ticket) link;
    TicketState state;
    struct Partition *home; /* NULL after a rebalance, until its record is read again. */
    Request asking;         /* At most one request is on its way. */
    int64_t asked_ms;
    int64_t retry_ms; /* No request before this. */
    int64_t since_ms; /* When it began to wait for a slot, or got one. */
    bool leased;
    int64_t renewed_ms;
    int attempts; /* With the one that is running. */
    bool attempts_unsent;
    int64_t count_ms; /* They need not be sent before this. */
    int false_starts;
    bool after_death;
    bool taken_over;
    bool cancelled;
    unsigned cancellations_seen;
    StopCause stop;
} Ticket;
