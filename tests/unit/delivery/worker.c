/* A simulated worker: the ports of the state machine, and jobs that only take time. */
#include "tests/unit/delivery/world.h"

static void ask(void *context, Ticket *ticket, UNUSED Request request) {
    SimWorker *worker = context;
    SimTicket *sim = (SimTicket *)ticket;
    sim->executed = false;
    sim->sent_attempts = ticket->attempts;
    sim->sent_death = sim->death || sim->ends_ms || sim->admitted;
    STAILQ_INSERT_TAIL(&worker->requests, sim, request_link);
}

static bool prepare(UNUSED void *context, UNUSED Ticket *ticket) {
    return true;
}

static bool admit(void *context, Ticket *ticket, UNUSED const Ticket *waiting) {
    SimWorker *worker = context;
    if (!world_random(worker->world, 8)) /* As if memory were short. */
        return false;
    world_require(worker->world, ++worker->busy_slots <= SLOTS, "slots are not exceeded");
    ((SimTicket *)ticket)->admitted = true;
    return true;
}

static void free_slot(SimWorker *worker, SimTicket *ticket) {
    worker->busy_slots -= ticket->admitted;
    ticket->admitted = false;
}

static void start(void *context, Ticket *ticket) {
    World *world = ((SimWorker *)context)->world;
    SimTicket *sim = (SimTicket *)ticket;
    JobRecord *record = sim->record;
    record->executions++;
    sim->ends_ms = world->now_ms + record->length_ms;
    world_require(world, sim->admitted && !record->invalid, "only admitted, valid jobs run");
    world_require(world, !record->deadline_ms || world->now_ms < record->deadline_ms,
                  "no job starts after its deadline");
}

static void stop(UNUSED void *context, UNUSED Ticket *ticket, UNUSED StopCause cause) {
}

static void withdraw(void *context, Ticket *ticket) {
    free_slot(context, (SimTicket *)ticket);
    ((SimTicket *)ticket)->ends_ms = 0;
}

static void conclude(UNUSED void *context, Ticket *ticket, Ending ending) {
    static const Said said[] = {
        [ENDING_INVALID] = SAID_REJECTED,   [ENDING_CANCELLED] = SAID_CANCELLED,
        [ENDING_DEADLINE] = SAID_CANCELLED, [ENDING_EXHAUSTED] = SAID_ERROR,
        [ENDING_REPEATED] = SAID_REPEAT,
    };
    if (ending != ENDING_RUN && ending != ENDING_PARKED)
        ((SimTicket *)ticket)->said = said[ending];
    if (ending != ENDING_REPEATED) /* That one takes a while. */
        delivery_concluded(ticket, 1);
}

static void commit(void *context, UNUSED const Commit *batch) {
    SimWorker *worker = context;
    worker->commit_generation = worker->generation;
    worker->kafka_step = KAFKA_SEND_OFFSETS;
}

static void published(void *context, Ticket *ticket) {
    ((SimTicket *)ticket)->surely_ours = ((SimWorker *)context)->outcome == COMMIT_DONE;
    world_require(((SimWorker *)context)->world, ((SimTicket *)ticket)->record->results > 0,
                  "what is called published is visible");
}

static void load(void *context, UNUSED Mark *marks, UNUSED size_t count) {
    ((SimWorker *)context)->kafka_step = KAFKA_LOAD;
}

static void forget(void *context, Ticket *ticket) {
    SimWorker *worker = context;
    world_require(worker->world, !worker->alive || !((SimTicket *)ticket)->admitted,
                  "no slot leaks");
    free(ticket);
}

static const DeliveryPorts ports = {
    .ask = ask,
    .prepare = prepare,
    .admit = admit,
    .start = start,
    .stop = stop,
    .withdraw = withdraw,
    .conclude = conclude,
    .commit = commit,
    .published = published,
    .load = load,
    .forget = forget,
};

void worker_start(SimWorker *worker) {
    *worker = (SimWorker){.world = worker->world, .alive = true};
    STAILQ_INIT(&worker->requests);
    DeliveryOptions options = {.slots = SLOTS, .lease_ms = LEASE_MS, .read_ahead_bytes = 10};
    delivery_init(&worker->delivery, options, &ports, worker);
}

void worker_die(SimWorker *worker) {
    worker->alive = false;
    delivery_clear(&worker->delivery);
}

void worker_accept(SimWorker *worker, JobRecord *record) {
    SimTicket *sim = xcalloc(1, sizeof *sim);
    sim->record = record;
    sim->token = ++worker->world->tokens;
    sim->ticket = (Ticket){
        .place = place_of(record->partition),
        .offset = record->offset,
        .bytes = 1,
        .received_ms = worker->world->now_ms,
        .valid = !record->invalid,
        .has_network = record->network,
        .max_attempts = record->max_attempts,
        .deadline_ms = {record->deadline_ms > 0, record->deadline_ms},
    };
    delivery_accept(&worker->delivery, &sim->ticket);
}

static void end_run(SimWorker *worker, SimTicket *sim, RunOutcome outcome) {
    static const Said said[] = {[OUTCOME_FINAL] = SAID_VERDICT,
                                [OUTCOME_FAULT] = SAID_ERROR,
                                [OUTCOME_STOPPED] = SAID_CANCELLED};
    bool started = outcome != OUTCOME_FAULT || world_random(worker->world, 2);
    sim->record->executions -= !started;
    sim->said = said[outcome];
    free_slot(worker, sim);
    delivery_run_ended(&worker->delivery, &sim->ticket, outcome, started);
}

/* Returns false if a job killed the worker. */
static bool run_jobs(SimWorker *worker) {
    World *world = worker->world;
    Ticket *ticket;
    TAILQ_FOREACH (ticket, &worker->delivery.tickets, link) {
        SimTicket *sim = (SimTicket *)ticket;
        if (ticket->state == TICKET_CONCLUDING && world_random(world, 2))
            delivery_concluded(ticket, 1);
        if (ticket->state != TICKET_RUNNING)
            continue;
        if (world->now_ms >= sim->ends_ms && sim->record->poison)
            return false;
        if (world->now_ms >= sim->ends_ms)
            end_run(worker, sim,
                    world_strikes(world, WEATHER_PLATFORM_FAULTS, 3) ? OUTCOME_FAULT
                                                                     : OUTCOME_FINAL);
        else if (ticket->stop && world_random(world, 2))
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
    redis_serve(worker);
    kafka_serve(worker);
    delivery_step(delivery, world->now_ms);
    if (delivery->phase == PHASE_SERVING)
        return;

    bool overdue = world->now_ms >= worker->next_phase_ms;
    if (delivery_is_idle(delivery) || (overdue && delivery->phase == PHASE_CLOSING)) {
        worker_die(worker);
        kafka_leave(worker);
    } else if (overdue) {
        delivery_enter(delivery, delivery->phase + 1);
        worker->next_phase_ms = world->now_ms + 500;
    }
}
