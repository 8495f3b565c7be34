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
    LEASE_MS = 3000,
    SILENCE_MS = 1500,
    GROUP_TIMEOUT_MS = 1000,
    TRANSACTION_TIMEOUT_MS = 1500,
    STORM_MS = 6000,
    PEERS = 2 * WORKERS, /* Redis remembers this many lives of workers. */
    LIMITED_TENANT = 2,  /* It may run this many jobs at once: */
    MAX_RUNNING = 2,
    RELEASED = -1, /* In place of a token. */
    NEWS_MAX = 64,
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
    WEATHER_POISON = 1 << 8,          /* Some jobs kill their worker. */
    WEATHER_REDIS_FAILOVERS = 1 << 9, /* To a replica that lags. */
    WEATHER_ALL = (1 << 10) - 1,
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
    FLAW_NO_SPANS,
    FLAW_NO_GRACE,
    FLAW_NO_PERMITS,
    FLAW_NO_LIMITS,
    FLAW_STALE_OFFERS,
    FLAW_FIRST_REFUSAL_STANDS,
    FLAW_COUNT,
} Flaw;

typedef enum Said { SAID_VERDICT, SAID_REPEAT, SAID_REJECTED, SAID_CANCELLED, SAID_ERROR } Said;

/* Which workers can run a job. */
enum { NEEDS_NOTHING, NEEDS_THE_LAST_WORKER, NEEDS_TOO_MUCH, NEEDS_COUNT };

typedef struct Lease {
    int token; /* 0 if there never was one. */
    int64_t until_ms;
    bool counted;
    int attempts;
    bool death;
    bool taken_over;
    bool parked;
    Said parked_result;
    int noted;
    int owner;
    int64_t order; /* Of its offer, or 0. */
    int needs;     /* After a failure, needs of its own. */
    bool aside;
    bool queued;
    bool occupies;
    int64_t expiry_ms;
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
    Flow flow;
    int needs;
    bool hides_needs; /* Only a run shows them. */
    bool invalid;
    bool network;
    bool poison;
    int64_t cancelled_ms; /* These two are 0 for never. */
    int64_t deadline_ms;

    int executions;
    int results; /* Visible ones. */
    Said said;
} JobRecord;

typedef struct Committed {
    int64_t offset;
    char metadata[512];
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

/* With no record, of new offers. */
typedef struct News {
    JobRecord *record;
    int attempts;
} News;

/* What Redis has of one life of a worker. */
typedef struct Peer {
    int worker;
    int64_t roster_ms;
    int64_t hungry_ms;
    int64_t seat_ms;
    int64_t refused[NEEDS_COUNT + RECORDS];
    size_t news_count;
    News news[NEWS_MAX];
} Peer;

typedef struct RedisModel {
    Lease leases[RECORDS];
    Identity identities[RECORDS];
    Peer peers[PEERS];
    int64_t pulse_ms;
    int64_t since_ms;
    bool restored;
} RedisModel;

/* A request for one job, as sent, and its answer. */
typedef struct Asked {
    JobRecord *record;
    LeaseRequest request;
    int token;
    int worker;
    bool foreign;
    int attempts;
    bool death;
    int permit;
    bool late;
    bool was_elsewhere;
    bool with_record;
    int64_t length_ms;
    bool occupies;
    Said said;
    bool surely_ours;

    int64_t executed_ms;
    LeaseAnswer answer;
} Asked;

typedef struct Taking {
    int token;
    int worker;
    size_t count;
    size_t interactive_count;
    bool surveys;
    size_t ended_count;
    JobRecord *ended[TAKE_ENDED_MAX];

    bool failed;
    size_t taken_count;
    Asked taken[RECORDS];
    const JobRecord *sample;
} Taking;

typedef enum Seat { SEAT_NONE, SEAT_WANTED, SEAT_HELD } Seat;

typedef struct Beat {
    int64_t since_ms;
    bool seated;
    int others;
} Beat;

typedef struct SimJob {
    RunnerJob queued;
    OwnerEntry entry;
    struct SimWorker *worker;
    JobRecord *record;
    int token;
    bool admitted;
    bool death; /* As the history has it. */
    int64_t claimed_ms;
    int64_t ends_ms;
    Said said;
    bool surely_ours; /* The broker confirmed the commit that published it. */
    Asked asked;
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
    SimJob *own[RECORDS];

    int id;
    SimJob *requests[4 * RECORDS]; /* NULL stands for the take. */
    size_t request_count;
    size_t executed_count;
    Taking taking;
    News news[NEWS_MAX]; /* On their way. */
    size_t news_count;
    int64_t beat_ms;
    int64_t since_ms;
    bool seated;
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

    RedisModel redis;
    RedisModel replica;
    int64_t redis_down_until_ms;
    int64_t wiped_ms;
    int64_t order; /* Of offers and refusals. */
    int tokens;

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

void link_ask(void *context, RunnerJob *job, LeaseRequest request);
void link_take(void *context, const Take *take);
void link_serve(SimWorker *worker);

void redis_wipe(World *world);
Peer *redis_peer(World *world, int worker);
bool redis_has_cancelled(const World *world, const JobRecord *record);
/* Each carries out a request, and sets its answer. */
void redis_execute(World *world, Asked *asked);
void redis_take(World *world, Taking *taking);
Beat redis_beat(World *world, int worker, bool takes_jobs, Seat seat);
void redis_refuse(World *world, int worker, int needs);
/* Makes the same seeded requests of the model and of the script, and fails where they differ. */
void redis_compare_with_script(uint64_t seed_count);

void worker_start(SimWorker *worker);
void worker_tick(SimWorker *worker);
void worker_die(SimWorker *worker);
void worker_accept(SimWorker *worker, const Flow *span, JobRecord *record);
SimJob *worker_add_foreign(SimWorker *worker, JobRecord *record);
bool worker_lacks(const SimWorker *worker, const JobRecord *record);
