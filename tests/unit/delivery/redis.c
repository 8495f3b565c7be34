/* A model of worker/fleet/redis/lease.lua. The end-to-end tests run the real one. */
#include <string.h>

#include "tests/unit/delivery/world.h"

void redis_wipe(World *world) {
    memset(world->identities, 0, sizeof world->identities);
    for (JobRecord *record = world->records; record < world->records + RECORDS; record++)
        record->lease = (Lease){0};
}

static bool may_hold(const World *world, const JobRecord *record) {
    const Identity *identity = &world->identities[record->identity];
    return identity->holder == record || identity->held_until_ms <= world->now_ms;
}

static void hold(World *world, const JobRecord *record, int64_t length_ms) {
    if (!may_hold(world, record))
        return;
    world->identities[record->identity].holder = record;
    world->identities[record->identity].held_until_ms = world->now_ms + length_ms;
}

static AnswerKind claim(World *world, SimTicket *ticket) {
    const JobRecord *record = ticket->record;
    Lease *lease = &ticket->record->lease;
    if (lease->parked) {
        ticket->said = lease->parked_result;
        ticket->answer.attempts = lease->attempts;
        lease->token = ticket->token;
        hold(world, record, LEASE_MS);
        return ANSWER_PARKED;
    }
    if (lease->token && lease->token != ticket->token && lease->until_ms > world->now_ms &&
        world->flaw != FLAW_NO_LEASES)
        return ANSWER_BUSY;
    if (world->identities[record->identity].bound)
        return ANSWER_REPEATED;
    if (!ticket->answer.cancelled && !may_hold(world, record))
        return ANSWER_BUSY;
    lease->taken_over |= lease->token && lease->token != ticket->token;
    ticket->answer.taken_over = lease->taken_over;
    lease->exists = true;
    lease->token = ticket->token;
    lease->until_ms = world->now_ms + LEASE_MS;
    hold(world, record, LEASE_MS);
    ticket->answer.attempts = lease->attempts;
    ticket->answer.after_death = lease->death && world->flaw != FLAW_DEATHS_FORGOTTEN;
    return ANSWER_DONE;
}

static AnswerKind store(World *world, SimTicket *ticket, Request request) {
    Lease *lease = &ticket->record->lease;
    if (lease->exists ? lease->token != ticket->token
                      : world->identities[ticket->record->identity].bound)
        return request == REQUEST_KEEP ? ANSWER_BUSY : ANSWER_DONE;
    lease->exists = true;
    lease->token = request == REQUEST_KEEP ? ticket->token : 0;
    lease->until_ms = world->now_ms + LEASE_MS;
    hold(world, ticket->record, request == REQUEST_RELEASE ? 0 : LEASE_MS);
    if (request == REQUEST_PARK) {
        lease->parked = world->flaw != FLAW_NO_PARKING;
        lease->parked_result = ticket->said;
    } else {
        lease->attempts = ticket->sent_attempts;
        lease->death = ticket->sent_death;
    }
    if (lease->parked && request != REQUEST_KEEP)
        hold(world, ticket->record, 3 * (int64_t)LEASE_MS);
    return ANSWER_DONE;
}

static AnswerKind settle(World *world, SimTicket *ticket) {
    bool binds = ticket->said == SAID_VERDICT && ticket->surely_ours;
    world->identities[ticket->record->identity].bound |= binds;
    hold(world, ticket->record, 0);
    int attempts = binds ? 0 : ticket->sent_attempts;
    ticket->record->lease = (Lease){.exists = attempts > 0, .attempts = attempts};
    return ANSWER_DONE;
}

static bool is_cancelled(const World *world, const JobRecord *record) {
    return record->cancelled_ms && record->cancelled_ms <= world->now_ms;
}

static void execute(World *world, SimTicket *ticket) {
    Request request = ticket->ticket.asking;
    ticket->executed = true;
    ticket->answer = (Answer){.cancelled = is_cancelled(world, ticket->record)};
    ticket->answer.kind = request == REQUEST_CLAIM    ? claim(world, ticket)
                          : request == REQUEST_CHECK  ? ANSWER_DONE
                          : request == REQUEST_SETTLE ? settle(world, ticket)
                                                      : store(world, ticket, request);
}

/* A request runs and is answered at different times, and an outage can fall on either side. */
void redis_serve(SimWorker *worker) {
    World *world = worker->world;
    bool up = world->now_ms >= world->redis_down_until_ms;
    SimTicket *ticket;
    while ((ticket = STAILQ_FIRST(&worker->requests)) && (ticket->executed || !up)) {
        STAILQ_REMOVE_HEAD(&worker->requests, request_link);
        if (up && ticket->ticket.asking == REQUEST_CLAIM && ticket->answer.kind == ANSWER_DONE)
            ticket->death = ticket->answer.after_death;
        delivery_answered(&worker->delivery, &ticket->ticket, up ? ticket->answer : (Answer){0});
    }
    for (; ticket && world_random(world, 8); ticket = STAILQ_NEXT(ticket, request_link))
        execute(world, ticket);

    if (world_random(world, 8))
        return;
    delivery_set_redis_up(&worker->delivery, up);
    int cancellations = 0;
    for (const JobRecord *record = world->records; record < world->records + RECORDS; record++)
        cancellations += is_cancelled(world, record);
    if (up && cancellations != worker->cancellations_seen) {
        worker->cancellations_seen = cancellations;
        delivery_recheck(&worker->delivery);
    }
}
