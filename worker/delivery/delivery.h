/*
 * The delivery protocol as a state machine with no I/O and no clock. Events come in through the
 * delivery_*() functions, and effects go out through the ports, so a simulation can drive it.
 *
 * Kafka decides which result counts: a result is visible only through a transaction that also
 * commits its offset under the group generation that assigned the partition. Redis only saves
 * repeated work, so nothing that it says or forgets can lose a result or double one.
 *
 * delivery.c is the Kafka half, and schedule.c the half that deals with leases and slots.
 */
#pragma once

#include "common/kafka/ledger.h"
#include "worker/delivery/ticket.h"

enum {
    DELIVERY_TICK_MS = 100,  /* While there are tickets, step at least this often. */
    DELIVERY_RETRY_MS = 200, /* The pause after anything that failed or was busy. */
    /* With jobs still waiting, transactions start this far apart, so that each carries more. */
    DELIVERY_PACE_MS = 200,
    DELIVERY_PACE_MAX_MS = 1000,
    /* The count of a harmless first attempt waits this long, so as not to slow the job's start. */
    DELIVERY_COUNT_DELAY_MS = 4,
    DELIVERY_COMMIT_MAX_TICKETS = 1000,
    DELIVERY_COMMIT_MAX_BYTES = 16 << 20,
    /* With more results than this unpublished, no job is read or started. */
    DELIVERY_UNPUBLISHED_MAX_BYTES = 32 << 20,
};

/* A partition's ledger, on its way to or from Kafka. */
typedef struct Mark {
    Place place;
    Ledger ledger;
} Mark;

typedef struct Partition {
    Place place;
    Ledger ledger;
    int64_t position; /* Every record below this has been offered since the assignment. */
    bool moved;       /* The ledger changed without a result, and Kafka has not heard. */
    bool ignored;     /* While draining, a record was passed over, so later ones must be too. */
} Partition;

/* One transaction. */
typedef struct Commit {
    Ticket *tickets[DELIVERY_COMMIT_MAX_TICKETS];
    size_t ticket_count;
    Mark *marks;
    size_t mark_count;
} Commit;

typedef enum CommitOutcome { COMMIT_DONE, COMMIT_ABORTED, COMMIT_UNKNOWN } CommitOutcome;

/* Only `conclude` may call back before it returns. */
typedef struct DeliveryPorts {
    /* Answered by delivery_answered(). */
    void (*ask)(void *context, Ticket *ticket, Request request);
    /* Sets up a new attempt. False if this worker refuses the job. */
    bool (*prepare)(void *context, Ticket *ticket);
    /* Reserves a slot, unless that would delay `waiting`, an earlier ticket that did not fit. */
    bool (*admit)(void *context, Ticket *ticket, const Ticket *waiting);
    /* Answered by delivery_run_ended(). */
    void (*start)(void *context, Ticket *ticket);
    void (*stop)(void *context, Ticket *ticket, StopCause cause);
    /* Drops the attempt, with its slot and whatever it produced. */
    void (*withdraw)(void *context, Ticket *ticket);
    /* Answered by delivery_concluded(). */
    void (*conclude)(void *context, Ticket *ticket, Ending ending);
    /* Uses the generation of the current assignment. Answered by delivery_committed(). */
    void (*commit)(void *context, const Commit *commit);
    /* The ticket's result has become visible. */
    void (*published)(void *context, Ticket *ticket);
    /* Fills in each mark from Kafka's stable offsets. Answered by delivery_loaded(). */
    void (*load)(void *context, Mark *marks, size_t count);
    /* The ticket is the caller's again. */
    void (*forget)(void *context, Ticket *ticket);
} DeliveryPorts;

typedef struct DeliveryOptions {
    unsigned slots;
    int64_t lease_ms;
    size_t read_ahead_bytes; /* For each lane. */
} DeliveryOptions;

typedef enum Phase {
    PHASE_SERVING,
    PHASE_DRAINING,     /* Start nothing more. */
    PHASE_HANDING_BACK, /* Stop what runs. */
    PHASE_CLOSING,      /* Give up on Kafka, and park the results that are left. */
} Phase;

/* Counts of one lane's tickets, as of the last step. */
typedef struct LaneCensus {
    size_t tickets;
    size_t waiting; /* Queued or leased. */
    size_t waiting_bytes;
    size_t blocked_bytes;
    size_t ahead; /* Of the waiting, those that have a lease or are asking for one. */
    size_t claiming;
    size_t strays; /* Kept through a rebalance, and expected to be read again. */
} LaneCensus;

typedef struct Census {
    LaneCensus lanes[LANE_COUNT];
    size_t running;
    int64_t oldest_start_ms; /* Of those that run. */
    bool running_alone;
    size_t unpublished_bytes;
} Census;

/* Others may read it. */
typedef struct Delivery {
    const DeliveryPorts *ports;
    void *context;
    DeliveryOptions options;
    Phase phase;
    int64_t now_ms;
    TAILQ_HEAD(, Ticket) tickets; /* In the order read. */
    Census census;

    bool assigned;
    unsigned assignment; /* Changes with each rebalance. */
    Partition *partitions;
    size_t partition_count;
    bool loaded; /* The ledgers are known. */

    bool kafka_busy; /* One commit or load at a time, so each sees the last one's effect. */
    unsigned kafka_assignment;
    int64_t kafka_retry_ms;
    int64_t commit_started_ms;
    Commit commit; /* A load borrows its marks. */

    bool redis_up;
    int64_t count_ms; /* When the counts that are held back leave. */
    unsigned cancellations;
} Delivery;

void delivery_init(Delivery *delivery, DeliveryOptions options, const DeliveryPorts *ports,
                   void *context);
/* Forgets every ticket, whatever its state. */
void delivery_clear(Delivery *delivery);

/*
 * Does whatever the events since the last step allow. Returns the milliseconds until it has to be
 * called again even without an event, or -1.
 */
int64_t delivery_step(Delivery *delivery, int64_t now_ms);
/* Phases only advance. */
void delivery_enter(Delivery *delivery, Phase phase);
bool delivery_is_idle(const Delivery *delivery);

/* Rebalances are eager: a revocation takes every partition. Running jobs go on through them. */
void delivery_assign(Delivery *delivery, const Place *places, size_t count);
void delivery_revoke(Delivery *delivery);
/* NULL unless it is assigned. */
Partition *delivery_partition(const Delivery *delivery, Place place);
void delivery_loaded(Delivery *delivery, bool success);
void delivery_committed(Delivery *delivery, CommitOutcome outcome);

typedef enum Offer {
    OFFER_SKIP,
    OFFER_TAKE, /* Call delivery_accept(), or offer the record again later. */
    OFFER_HOLD, /* Offer it again later. */
} Offer;

bool delivery_wants(const Delivery *delivery, Lane lane);
/* A partition's records must be offered in order, from its committed offset or before. */
Offer delivery_offer(Delivery *delivery, Place place, int64_t offset);
void delivery_accept(Delivery *delivery, Ticket *ticket);
/* The partition has no more records below `offset`. */
void delivery_reached(Delivery *delivery, Place place, int64_t offset);
/* The next offset that matters, for a reader that could seek. */
int64_t delivery_next_wanted(const Delivery *delivery, Place place);

void delivery_answered(Delivery *delivery, Ticket *ticket, Answer answer);
/* For requests that belong to no ticket. */
void delivery_set_redis_up(Delivery *delivery, bool up);
/* Something was cancelled, somewhere. */
void delivery_recheck(Delivery *delivery);
void delivery_run_ended(Delivery *delivery, Ticket *ticket, RunOutcome outcome,
                        bool program_started);
void delivery_concluded(Ticket *ticket, size_t result_bytes);
