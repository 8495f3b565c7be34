/* The jobs, the storm, and the promises that must hold when it has passed. */
#include "tests/unit/delivery/world.h"

enum { END_OF_TIME_MS = 180000 };

/* Weather in which no work is lost, so none may be repeated. */
#define WEATHER_MILD (WEATHER_REBALANCES | WEATHER_BAD_COMMITS)
#define WEATHER_REDIS_LOSSES (WEATHER_REDIS_OUTAGES | WEATHER_REDIS_WIPES | WEATHER_REDIS_FAILOVERS)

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
    bool crowded = !world_random(world, 4); /* With more batches than a ledger has spans for. */
    for (int i = 0; i < RECORDS; i++) {
        JobRecord *record = &world->records[i];
        int partition = crowded ? 0 : world_random(world, PARTITIONS);
        produced_ms += world_random(world, crowded ? 20 : 4) ? 0 : world_random(world, 1000);
        *record = (JobRecord){
            .partition = partition,
            .offset = world->ends[partition],
            .produced_ms = produced_ms,
            .length_ms = world_random(world, world_random(world, 5) ? 200 : 3000),
            .identity = world_random(world, 8) ? i : world_random(world, i + 1),
            .flow = {world_random(world, 5) ? 1 : LIMITED_TENANT,
                     1 + (uint32_t)world_random(world, crowded ? 40 : 2)},
            .needs = world_random(world, 6) ? NEEDS_NOTHING : world_random(world, NEEDS_COUNT),
            .hides_needs = world_random(world, 2),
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
        worker->stalled_until_ms = world->now_ms + world_random(world, 2 * LEASE_MS);
    } else if (delivery->runner.phase == PHASE_SERVING &&
               world_strikes(world, WEATHER_REBALANCES, 150)) {
        delivery_enter(delivery, PHASE_DRAINING);
        worker->next_phase_ms = END_OF_TIME_MS;
    } else if (delivery->runner.phase == PHASE_SERVING &&
               world_strikes(world, WEATHER_HAND_BACKS, 150)) {
        delivery_enter(delivery, PHASE_DRAINING);
        worker->next_phase_ms = world->now_ms + world_random(world, 300);
    }
}

static void check_limit(World *world) {
    int running = 0;
    for (const SimWorker *worker = world->workers; worker < world->workers + WORKERS; worker++) {
        const RunnerJob *job;
        TAILQ_FOREACH (job, &worker->delivery.runner.jobs, link)
            running += job->state == RUNNER_RUNNING &&
                       ((const SimJob *)job)->record->flow.tenant == LIMITED_TENANT;
    }
    world_require(world, running <= MAX_RUNNING, "a tenant keeps to its limit");
}

static void tick(World *world) {
    world->now_ms += TICK_MS;
    if (world_strikes(world, WEATHER_REDIS_OUTAGES, 100))
        world->redis_down_until_ms = world->now_ms + world_random(world, 4 * LEASE_MS / 3);
    if (world_strikes(world, WEATHER_REDIS_WIPES, 100))
        redis_wipe(world);
    if (world_strikes(world, WEATHER_REDIS_FAILOVERS, 20) &&
        world->now_ms > world->redis_down_until_ms)
        world->replica = world->redis;
    if (world_strikes(world, WEATHER_REDIS_FAILOVERS, 150)) {
        world->redis = world->replica;
        world->redis_down_until_ms = world->now_ms + SILENCE_MS + TICK_MS;
    }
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
    if (!(world->weather & ~(WEATHER_MILD | WEATHER_HAND_BACKS)))
        check_limit(world);
}

static bool is_at_rest(const World *world) {
    for (const SimWorker *worker = world->workers; worker < world->workers + WORKERS; worker++)
        if (worker->alive && !TAILQ_EMPTY(&worker->delivery.runner.jobs))
            return false;
    return world->now_ms > STORM_MS && kafka_backlog(world) == 0;
}

static void check_record(World *world, const JobRecord *record) {
    Weather weather = world->weather;
    world_require(world, record->results == 1, "every record has a result");
    world_require(world, !record->invalid || record->said == SAID_REJECTED,
                  "an invalid record is rejected");
    bool all_stay = !(weather & ~(WEATHER_BAD_COMMITS | WEATHER_REDIS_LOSSES));
    if (record->said == SAID_REJECTED && !record->invalid)
        world_require(world, record->needs == NEEDS_TOO_MUCH || (record->needs && !all_stay),
                      "a job that some worker can run is not rejected");
    /* An attempt that is taken back just before an outage looks like one that a replica missed. */
    bool may_be_charged = record->network && record->needs && record->hides_needs;
    if (!(weather & ~WEATHER_REDIS_OUTAGES))
        world_require(world,
                      record->executions <= 1 && (record->said != SAID_ERROR || may_be_charged),
                      "an outage restarts no job");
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
    bool may_forget = ((weather & WEATHER_REDIS_WIPES) && (weather & WEATHER_STALLS)) ||
                      ((weather & WEATHER_REDIS_FAILOVERS) && !all_stay);
    if (record->network && !may_forget)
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
    for (SimWorker *worker = world->workers; worker < world->workers + WORKERS; worker++) {
        worker->world = world;
        worker_start(worker);
    }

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
