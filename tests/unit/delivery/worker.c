/* A simulated worker: the ports of the state machine, and jobs that only take time. */
#include "tests/unit/delivery/world.h"

bool worker_lacks(const SimWorker *worker, const JobRecord *record) {
    return record->needs == NEEDS_TOO_MUCH || (record->needs == NEEDS_THE_LAST_WORKER &&
                                               worker != &worker->world->workers[WORKERS - 1]);
}

static Readiness prepare(RunnerJob *job) {
    SimJob *sim = (SimJob *)job;
    sim->said = SAID_REJECTED;
    return worker_lacks(sim->worker, sim->record) && !sim->record->hides_needs ? READINESS_UNABLE
                                                                               : READINESS_READY;
}

static bool admit(RunnerJob *job, UNUSED const RunnerJob *waiting) {
    SimWorker *worker = ((SimJob *)job)->worker;
    if (!world_random(worker->world, 8)) /* As if memory were short. */
        return false;
    world_require(worker->world, ++worker->busy_slots <= SLOTS, "slots are not exceeded");
    ((SimJob *)job)->admitted = true;
    return true;
}

static void free_slot(SimWorker *worker, SimJob *job) {
    worker->busy_slots -= job->admitted;
    job->admitted = false;
}

static void start(RunnerJob *job) {
    World *world = ((SimJob *)job)->worker->world;
    SimJob *sim = (SimJob *)job;
    JobRecord *record = sim->record;
    record->executions += !worker_lacks(sim->worker, record);
    sim->ends_ms = world->now_ms + record->length_ms;
    world_require(world, sim->admitted && !record->invalid, "only admitted, valid jobs run");
    world_require(world, !record->deadline_ms || world->now_ms < record->deadline_ms,
                  "no job starts after its deadline");
    world_require(world, !record->cancelled_ms || record->cancelled_ms > sim->claimed_ms,
                  "a job that was cancelled in the queue does not start");
}

static void stop(UNUSED RunnerJob *job) {
}

static void withdraw(RunnerJob *job) {
    free_slot(((SimJob *)job)->worker, (SimJob *)job);
    ((SimJob *)job)->ends_ms = 0;
}

static void conclude(void *context, RunnerJob *job, Conclusion conclusion) {
    static const Said said[] = {
        [CONCLUSION_INVALID] = SAID_REJECTED,   [CONCLUSION_CANCELLED] = SAID_CANCELLED,
        [CONCLUSION_DEADLINE] = SAID_CANCELLED, [CONCLUSION_EXHAUSTED] = SAID_ERROR,
        [CONCLUSION_REPEATED] = SAID_REPEAT,
    };
    if (conclusion != CONCLUSION_RUN && conclusion != CONCLUSION_PARKED)
        ((SimJob *)job)->said = said[conclusion];
    if (conclusion != CONCLUSION_REPEATED) /* That one takes a while. */
        runner_concluded(&((SimWorker *)context)->delivery.runner, job, 1);
}

static void commit(void *context, UNUSED const Commit *batch) {
    SimWorker *worker = context;
    worker->commit_generation = worker->generation;
    worker->kafka_step = KAFKA_SEND_OFFSETS;
}

static void published(void *context, OwnerEntry *entry) {
    RunnerJob *job = entry->peer;
    ((SimJob *)job)->surely_ours = ((SimWorker *)context)->outcome == COMMIT_DONE;
    world_require(((SimWorker *)context)->world, ((SimJob *)job)->record->results > 0,
                  "what is called published is visible");
}

static void load(void *context, UNUSED Mark *marks, UNUSED size_t count) {
    ((SimWorker *)context)->kafka_step = KAFKA_LOAD;
}

static void forget(void *context, RunnerJob *job) {
    SimWorker *worker = context;
    world_require(worker->world, !worker->alive || !((SimJob *)job)->admitted, "no slot leaks");
    SimJob **own = &worker->own[((SimJob *)job)->record - worker->world->records];
    if (*own == (SimJob *)job)
        *own = NULL;
    if (job->peer)
        owner_drop(&worker->delivery.owner, job->peer);
    free(job);
}

static void note(void *context, UNUSED const Mark *marks, UNUSED size_t count) {
    ((SimWorker *)context)->noted = false;
}

static void rejoin(void *context) {
    world_require(((SimWorker *)context)->world, false, "a log that is intact is not doubted");
}

void worker_start(SimWorker *worker) {
    /* So that only lives of one worker ever share a Peer. */
    int id = worker->id ? worker->id + WORKERS : (int)(worker - worker->world->workers) + 1;
    *worker = (SimWorker){.world = worker->world, .alive = true, .id = id};
    DeliveryOptions options = {.slots = SLOTS, .lease_ms = LEASE_MS, .read_ahead_bytes = 10};
    delivery_init(&worker->delivery, options,
                  (OwnerPorts){worker, load, commit, note, rejoin, published},
                  (RunnerPorts){{prepare, admit, start, stop, withdraw},
                                worker,
                                link_ask,
                                conclude,
                                forget,
                                link_take});
}

void worker_die(SimWorker *worker) {
    worker->alive = false;
    delivery_clear(&worker->delivery);
}

static SimJob *make_job(SimWorker *worker, JobRecord *record) {
    SimJob *sim = xcalloc(1, sizeof *sim);
    sim->record = record;
    sim->token = ++worker->world->tokens;
    sim->worker = worker;
    sim->queued = (RunnerJob){
        .lane = place_of(record->partition).lane,
        .received_ms = worker->world->now_ms,
        .valid = !record->invalid,
        .has_network = record->network,
        .max_attempts = record->max_attempts,
        .deadline_ms = {record->deadline_ms > 0, record->deadline_ms},
    };
    return sim;
}

void worker_accept(SimWorker *worker, const Flow *span, JobRecord *record) {
    SimJob **own = &worker->own[record - worker->world->records];
    world_require(worker->world, !*own || !(*own)->entry.home, "an owner reads a record once");
    SimJob *sim = *own = make_job(worker, record);
    sim->entry = (OwnerEntry){
        place_of(record->partition), {record->offset, record->produced_ms, record->flow}, 1};
    delivery_accept(&worker->delivery, span, &sim->entry, &sim->queued);
}

SimJob *worker_add_foreign(SimWorker *worker, JobRecord *record) {
    SimJob *sim = make_job(worker, record);
    sim->queued.heard.demand = DEMAND_FOREIGN;
    runner_add(&worker->delivery.runner, &sim->queued);
    return sim;
}

static void end_run(SimWorker *worker, SimJob *sim, RunOutcome outcome) {
    static const Said said[] = {[OUTCOME_FINAL] = SAID_VERDICT,
                                [OUTCOME_FAULT] = SAID_ERROR,
                                [OUTCOME_STOPPED] = SAID_CANCELLED,
                                [OUTCOME_UNABLE] = SAID_REJECTED};
    bool started =
        outcome == OUTCOME_FAULT ? world_random(worker->world, 2) : outcome != OUTCOME_UNABLE;
    sim->record->executions -= outcome == OUTCOME_FAULT && !started;
    sim->said = said[outcome];
    free_slot(worker, sim);
    runner_run_ended(&worker->delivery.runner, &sim->queued, outcome, started);
}

/* Returns false if a job killed the worker. */
static bool run_jobs(SimWorker *worker) {
    World *world = worker->world;
    RunnerJob *job;
    TAILQ_FOREACH (job, &worker->delivery.runner.jobs, link) {
        SimJob *sim = (SimJob *)job;
        if (job->state == RUNNER_CONCLUDING && world_random(world, 2))
            runner_concluded(&worker->delivery.runner, job, 1);
        if (job->state != RUNNER_RUNNING)
            continue;
        if (worker_lacks(worker, sim->record))
            end_run(worker, sim, OUTCOME_UNABLE);
        else if (world->now_ms >= sim->ends_ms && sim->record->poison)
            return false;
        else if (world->now_ms >= sim->ends_ms)
            end_run(worker, sim,
                    world_strikes(world, WEATHER_PLATFORM_FAULTS, 3) ? OUTCOME_FAULT
                                                                     : OUTCOME_FINAL);
        else if (job->stop && world_random(world, 2))
            end_run(worker, sim, OUTCOME_STOPPED);
    }
    return true;
}

void worker_tick(SimWorker *worker) {
    World *world = worker->world;
    Delivery *delivery = &worker->delivery;
    if (!run_jobs(worker)) {
        worker_die(worker);
        return;
    }
    delivery_step(delivery, world->now_ms);
    link_serve(worker);
    kafka_serve(worker);
    delivery_step(delivery, world->now_ms);
    if (delivery->runner.phase == PHASE_SERVING)
        return;

    bool overdue = world->now_ms >= worker->next_phase_ms;
    if (delivery_is_idle(delivery) || (overdue && delivery->runner.phase == PHASE_CLOSING)) {
        worker_die(worker);
        kafka_leave(worker);
    } else if (overdue) {
        delivery_enter(delivery, delivery->runner.phase + 1);
        worker->next_phase_ms = world->now_ms + 500;
    }
}
