/* A model of worker/fleet/redis/lease.lua. script.c holds it to the real one. */
#include <string.h>

#include "tests/unit/delivery/world.h"

void redis_wipe(World *world) {
    world->restored = false;
    world->wiped_ms = world->now_ms;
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

static AnswerKind claim(World *world, SimJob *job) {
    const JobRecord *record = job->record;
    Lease *lease = &job->record->lease;
    if (!world->restored && world->flaw != FLAW_NO_RESTORING)
        return ANSWER_FAILED;
    job->claimed_ms = world->now_ms;
    if (lease->parked) {
        job->said = lease->parked_result;
        job->answer.attempts = lease->counted ? lease->attempts : -1;
        lease->token = job->token;
        hold(world, record, LEASE_MS);
        return ANSWER_PARKED;
    }
    if (lease->token && lease->token != job->token && lease->until_ms > world->now_ms &&
        world->flaw != FLAW_NO_LEASES)
        return ANSWER_BUSY;
    if (world->identities[record->identity].bound)
        return ANSWER_REPEATED;
    if (!job->answer.cancelled && !may_hold(world, record))
        return ANSWER_BUSY;
    lease->taken_over |= lease->token && lease->token != job->token;
    job->answer.taken_over = lease->taken_over;
    lease->exists = true;
    lease->token = job->token;
    lease->until_ms = world->now_ms + LEASE_MS;
    hold(world, record, LEASE_MS);
    job->answer.attempts = lease->counted ? lease->attempts : -1;
    job->answer.after_death = lease->death && world->flaw != FLAW_DEATHS_FORGOTTEN;
    return ANSWER_DONE;
}

static AnswerKind store(World *world, SimJob *job, LeaseRequest request) {
    Lease *lease = &job->record->lease;
    if (lease->exists ? lease->token != job->token : world->identities[job->record->identity].bound)
        return request == LEASE_KEEP ? ANSWER_BUSY : ANSWER_DONE;
    lease->exists = true;
    lease->token = request == LEASE_KEEP ? job->token : 0;
    lease->until_ms = world->now_ms + LEASE_MS;
    hold(world, job->record, request == LEASE_RELEASE ? 0 : LEASE_MS);
    if (request == LEASE_PARK) {
        lease->parked = world->flaw != FLAW_NO_PARKING;
        lease->parked_result = job->said;
    } else {
        lease->counted = true;
        lease->attempts = job->sent_attempts;
        lease->death = job->sent_death;
    }
    if (lease->parked && request != LEASE_KEEP)
        hold(world, job->record, 3 * (int64_t)LEASE_MS);
    return ANSWER_DONE;
}

static AnswerKind settle(World *world, SimJob *job) {
    bool binds = job->said == SAID_VERDICT && job->surely_ours;
    world->identities[job->record->identity].bound |= binds;
    hold(world, job->record, 0);
    int attempts = binds ? 0 : job->sent_attempts;
    job->record->lease =
        (Lease){.exists = attempts > 0, .counted = attempts > 0, .attempts = attempts};
    return ANSWER_DONE;
}

static bool is_cancelled(const World *world, const JobRecord *record) {
    return record->cancelled_ms && record->cancelled_ms <= world->now_ms &&
           (world->restored || record->cancelled_ms >= world->wiped_ms);
}

void redis_execute(World *world, SimJob *job) {
    LeaseRequest request = job->queued.asking;
    job->executed = true;
    job->answer = (LeaseAnswer){.cancelled = is_cancelled(world, job->record)};
    job->answer.kind = request == LEASE_CLAIM    ? claim(world, job)
                       : request == LEASE_CHECK  ? ANSWER_DONE
                       : request == LEASE_SETTLE ? settle(world, job)
                                                 : store(world, job, request);
}

/* A request runs and is answered at different times, and an outage can fall on either side. */
void redis_serve(SimWorker *worker) {
    World *world = worker->world;
    bool up = world->now_ms >= world->redis_down_until_ms;
    SimJob *job;
    while ((job = STAILQ_FIRST(&worker->requests)) && (job->executed || !up)) {
        STAILQ_REMOVE_HEAD(&worker->requests, request_link);
        if (up && job->queued.asking == LEASE_CLAIM && job->answer.kind == ANSWER_DONE &&
            job->answer.attempts >= 0)
            job->death = job->answer.after_death;
        runner_answered(&worker->delivery.runner, &job->queued,
                        up ? job->answer : (LeaseAnswer){0});
    }
    for (; job && world_random(world, 8); job = STAILQ_NEXT(job, request_link))
        redis_execute(world, job);

    if (world_random(world, 8))
        return;
    Runner *runner = &worker->delivery.runner;
    runner->redis_up = up;
    if (up && runner->cancellations_in_doubt) {
        world->restored = true;
        runner->cancellations_in_doubt = false;
    }
    runner->cancellations_in_doubt |= !up || (!world->restored && world->flaw != FLAW_NO_RESTORING);
    int cancellations = 0;
    for (const JobRecord *record = world->records; record < world->records + RECORDS; record++)
        cancellations += is_cancelled(world, record);
    if (up && cancellations != worker->cancellations_seen) {
        worker->cancellations_seen = cancellations;
        runner->cancellations++;
    }
}
