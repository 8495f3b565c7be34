/* The jobs, the storm, and the promises that must hold when it has passed. */
#include "tests/unit/delivery/world.h"

enum { END_OF_TIME_MS = 120000 };

/* Weather in which no work is lost, so none may be repeated. */
#define WEATHER_MILD (WEATHER_REBALANCES | WEATHER_BAD_COMMITS)

int world_random(World *world, int bound) {
    world->random = world->random * 6364136223846793005U + 1442695040888963407U;
    return (int)((world->random >> 32) * (uint64_t)bound >> 32);
}

bool world_strikes(World *world, Weather weather, int odds) {
    return (world->weather & weather) && world->now_ms < STORM_MS && !world_random(world, odds);
}

void world_require(World *world, bool condition, const char *promise) {
    if (!condition && !world->violation)
        world->violation = promise;
}

static void make_jobs(World *world) {
    int64_t produced_ms = 1;
    for (int i = 0; i < RECORDS; i++) {
        JobRecord *record = &world->records[i];
        int partition = world_random(world, PARTITIONS);
        produced_ms += world_random(world, 4) ? 0 : world_random(world, 1000);
        *record = (JobRecord){
            .partition = partition,
            .offset = world->ends[partition],
            .produced_ms = produced_ms,
            .length_ms = world_random(world, world_random(world, 5) ? 200 : 3000),
            .identity = world_random(world, 8) ? i : world_random(world, i + 1),
            .invalid = !world_random(world, 20),
            .network = !world_random(world, 8),
            .poison = world_strikes(world, WEATHER_POISON, 30),
            .cancelled_ms = world_random(world, 15) ? 0 : produced_ms + world_random(world, 1000),
            .deadline_ms = world_random(world, 15) ? 0 : produced_ms + world_random(world, 1000),
        };
        record->max_attempts = record->network ? 1 : 3;
        if (record->poison && world_random(world, 2)) /* Faster than any message to Redis. */
            record->length_ms = 0;
        world->ends[partition] += world_random(world, 4) ? 1 : 2 + world_random(world, 300);
    }
}

static void strike(World *world, SimWorker *worker) {
    Delivery *delivery = &worker->delivery;
    if (world_strikes(world, WEATHER_CRASHES, 200)) {
        worker_die(worker);
    } else if (world_strikes(world, WEATHER_STALLS, 150)) {
        worker->stalled_until_ms = world->now_ms + world_random(world, 3 * LEASE_MS);
    } else if (delivery->owner.phase == PHASE_SERVING &&
               world_strikes(world, WEATHER_REBALANCES, 150)) {
        delivery_enter(delivery, PHASE_DRAINING);
        worker->next_phase_ms = END_OF_TIME_MS;
    } else if (delivery->owner.phase == PHASE_SERVING &&
               world_strikes(world, WEATHER_HAND_BACKS, 150)) {
        delivery_enter(delivery, PHASE_DRAINING);
        worker->next_phase_ms = world->now_ms + world_random(world, 300);
    }
}

static void tick(World *world) {
    world->now_ms += TICK_MS;
    if (world_strikes(world, WEATHER_REDIS_OUTAGES, 100))
        world->redis_down_until_ms = world->now_ms + world_random(world, 2 * LEASE_MS);
    if (world_strikes(world, WEATHER_REDIS_WIPES, 100))
        redis_wipe(world);
    kafka_tick(world);
    for (SimWorker *worker = world->workers; worker < world->workers + WORKERS; worker++) {
        /* A new process is a new member, so it takes the seat only once the old one is gone. */
        if (!worker->alive && !worker->member && !worker->transaction.pending &&
            !world_random(world, 20))
            worker_start(worker);
        if (worker->alive && world->now_ms >= worker->stalled_until_ms)
            worker_tick(worker);
        if (worker->alive && world->now_ms >= worker->stalled_until_ms)
            strike(world, worker);
    }
}

static bool is_at_rest(const World *world) {
    for (const SimWorker *worker = world->workers; worker < world->workers + WORKERS; worker++)
        if (worker->alive && !owner_is_idle(&worker->delivery.owner))
            return false;
    return world->now_ms > STORM_MS && kafka_backlog(world) == 0;
}

static void check_record(World *world, const JobRecord *record) {
    Weather weather = world->weather;
    world_require(world, record->results == 1, "every record has a result");
    world_require(world, record->invalid == (record->said == SAID_REJECTED),
                  "exactly the invalid records are rejected");
    if (record->said == SAID_VERDICT)
        world_require(world, record->executions > 0 && !record->poison, "a verdict is from a run");
    if (record->said == SAID_CANCELLED)
        world_require(world, record->cancelled_ms || record->deadline_ms,
                      "only a cancellation or a deadline cancels");
    if (!(weather & ~WEATHER_MILD))
        world_require(world, record->executions <= 1, "scaling restarts no job");
    if (record->poison && weather == WEATHER_POISON)
        world_require(world, record->executions <= record->max_attempts + 1,
                      "a job that kills workers is given up");
    /* Notes are not fenced, so a worker that wakes can write one after its heir has read them. */
    if (record->network && !((weather & WEATHER_REDIS_WIPES) && (weather & WEATHER_STALLS)))
        world_require(world, record->executions <= record->max_attempts,
                      "a job with network access keeps to its attempts");
    if (record->said == SAID_ERROR && !record->network && !record->poison)
        world_require(world,
                      weather & ~(WEATHER_MILD | WEATHER_HAND_BACKS) && weather != WEATHER_POISON,
                      "neither a hand-back nor a neighbour uses up a job's attempts");
}

static void check_identity(World *world, int identity) {
    int verdicts = 0, repeats = 0;
    for (const JobRecord *record = world->records; record < world->records + RECORDS; record++) {
        verdicts += record->identity == identity && record->said == SAID_VERDICT;
        repeats += record->identity == identity && record->said == SAID_REPEAT;
    }
    world_require(world, verdicts > 0 || repeats == 0, "a repeat follows a verdict");
    if (!(world->weather & ~WEATHER_REBALANCES))
        world_require(world, verdicts <= 1, "an identity has one verdict");
}

const char *world_run(uint64_t seed, Weather weather, Flaw flaw) {
    AUTO(free) World *world = xcalloc(1, sizeof *world);
    world->random = seed * 0x9e3779b97f4a7c15U;
    world->weather = weather;
    world->flaw = flaw;
    make_jobs(world);
    for (SimWorker *worker = world->workers; worker < world->workers + WORKERS; worker++)
        worker->world = world;

    while (!world->violation && world->now_ms < END_OF_TIME_MS && !is_at_rest(world))
        tick(world);
    for (int i = 0; i < RECORDS; i++)
        check_record(world, &world->records[i]);
    for (int i = 0; i < RECORDS; i++)
        check_identity(world, i);
    world_require(world, is_at_rest(world), "the workers fall idle, and the backlog reads zero");

    for (SimWorker *worker = world->workers; worker < world->workers + WORKERS; worker++)
        if (worker->alive)
            worker_die(worker);
    for (int partition = 0; partition < PARTITIONS; partition++)
        buffer_clear(&world->notes[partition]);
    return world->violation;
}
