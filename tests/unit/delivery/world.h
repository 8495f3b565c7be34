/*
 * A small world for the delivery state machines: a Kafka, a Redis and some workers, all in memory
 * and driven by one seed. The workers run the real owner, runner, ledger and notes.
 */
#pragma once

#include "worker/delivery/delivery.h"

enum {
    PARTITIONS = 4, /* Two in each lane. */
    RECORDS = 40,
    WORKERS = 3,
    SLOTS = 3,
    TICK_MS = 20,
    LEASE_MS = 1500,
    GROUP_TIMEOUT_MS = 1000,
    TRANSACTION_TIMEOUT_MS = 1500,
    STORM_MS = 6000,
};

/* What may go wrong during the storm. */
typedef enum Weather {
    WEATHER_REBALANCES = 1 << 0, /* Workers join, and leave after draining. */
    WEATHER_BAD_COMMITS = 1 << 1,
    WEATHER_HAND_BACKS = 1 << 2,
    WEATHER_CRASHES = 1 << 3,
    WEATHER_STALLS = 1 << 4,
    WEATHER_REDIS_OUTAGES = 1 << 5,
    WEATHER_REDIS_WIPES = 1 << 6,
    WEATHER_PLATFORM_FAULTS = 1 << 7,
    WEATHER_POISON = 1 << 8, /* Some jobs kill their worker. */
    WEATHER_ALL = (1 << 9) - 1,
} Weather;

/* A rule of the protocol that is broken on purpose, to show that the checks notice. */
typedef enum Flaw {
    FLAW_NONE,
    FLAW_NO_FENCE,
    FLAW_UNSTABLE_OFFSETS,
    FLAW_NO_METADATA,
    FLAW_COMMIT_PAST_OPEN,
    FLAW_UNKNOWN_MEANS_ABORTED,
    FLAW_NO_LEASES,
    FLAW_NO_PARKING,
    FLAW_DEATHS_FORGOTTEN,
    FLAW_NO_NOTES,
    FLAW_NO_RESTORING,
    FLAW_COUNT,
} Flaw;

typedef enum Said { SAID_VERDICT, SAID_REPEAT, SAID_REJECTED, SAID_CANCELLED, SAID_ERROR } Said;

typedef struct Lease {
    bool exists;
    unsigned token; /* 0 when released. */
    int64_t until_ms;
    bool counted;
    int attempts;
    bool death;
    bool taken_over;
    bool parked;
    Said parked_result;
} Lease;

typedef struct Identity {
    bool bound;
    const struct JobRecord *holder;
    int64_t held_until_ms;
} Identity;

typedef struct JobRecord {
    int partition;
    int64_t offset;
    int64_t produced_ms;
    int64_t length_ms;
    int identity;
    int max_attempts;
    bool invalid;
    bool network;
    bool poison;
    int64_t cancelled_ms; /* These two are 0 for never. */
    int64_t deadline_ms;

    Lease lease; /* In Redis. */
    int executions;
    int results; /* Visible ones. */
    Said said;
} JobRecord;

typedef struct Committed {
    int64_t offset;
    char metadata[128];
} Committed;

typedef struct Transaction {
    bool pending; /* Its offsets are with the broker. */
    int64_t opened_ms;
    bool has[PARTITIONS];
    Committed offsets[PARTITIONS];
    size_t count;
    JobRecord *records[RECORDS];
    Said said[RECORDS];
} Transaction;

typedef struct SimJob {
    RunnerJob queued;
    OwnerEntry entry;
    struct SimWorker *worker;
    JobRecord *record;
    unsigned token;
    bool admitted;
    bool death; /* As the history has it. */
    int64_t claimed_ms;
    int64_t ends_ms;
    Said said;
    bool surely_ours; /* The broker confirmed the commit that published it. */

    /* Its request to Redis, as sent. */
    STAILQ_ENTRY(SimJob) request_link;
    int sent_attempts;
    bool sent_death;
    bool executed;
    LeaseAnswer answer;
} SimJob;

typedef enum KafkaStep {
    KAFKA_IDLE,
    KAFKA_LOAD,
    KAFKA_SEND_OFFSETS,
    KAFKA_END,
    KAFKA_REPORT,
} KafkaStep;

typedef struct SimWorker {
    struct World *world;
    bool alive;
    int64_t stalled_until_ms;
    int64_t next_phase_ms;
    Delivery delivery;
    int busy_slots;
    STAILQ_HEAD(, SimJob) requests;
    int cancellations_seen;

    /* The broker's view of it, and its own. */
    bool member;
    bool rejoined;
    int64_t heard_ms;
    int generation;
    int64_t positions[PARTITIONS]; /* -1 until the consumer has looked up where to start. */

    KafkaStep kafka_step;
    int commit_generation;
    CommitOutcome outcome;
    Transaction transaction;
    bool noted; /* The notes on their way have been stored. */
} SimWorker;

typedef struct World {
    uint64_t random;
    Weather weather;
    Flaw flaw;
    int64_t now_ms;
    const char *violation;

    JobRecord records[RECORDS];
    int64_t ends[PARTITIONS];
    Committed committed[PARTITIONS];
    Buffer notes[PARTITIONS];
    int generation;
    bool rebalancing;
    const SimWorker *owners[PARTITIONS];

    Identity identities[RECORDS];
    int64_t redis_down_until_ms;
    bool restored;
    int64_t wiped_ms;
    unsigned tokens;

    SimWorker workers[WORKERS];
} World;

/* Runs one seed to its end. Returns the promise that was broken, or NULL. */
const char *world_run(uint64_t seed, Weather weather, Flaw flaw);

int world_random(World *world, int bound);
/* True one time in `odds`, while the storm lasts and has this weather. */
bool world_strikes(World *world, Weather weather, int odds);
void world_require(World *world, bool condition, const char *promise);

Place place_of(int partition);
void kafka_tick(World *world);
void kafka_serve(SimWorker *worker);
void kafka_leave(SimWorker *worker);
int64_t kafka_backlog(const World *world);

void redis_serve(SimWorker *worker);
void redis_wipe(World *world);
/* Carries out the job's request, and sets its answer. */
void redis_execute(World *world, SimJob *job);
/* Makes the same seeded requests of the model and of lease.lua, and fails where they differ. */
void redis_compare_with_script(uint64_t seed_count);

void worker_start(SimWorker *worker);
void worker_tick(SimWorker *worker);
void worker_die(SimWorker *worker);
void worker_accept(SimWorker *worker, JobRecord *record);
