/*
 * A model of offers.lua and lease.lua. script.c holds it to the real ones. It serves the oldest
 * offer first; whose turn it really is changes no promise, and test_shares.c is about that.
 */
#include <string.h>

#include "tests/unit/delivery/world.h"

enum { HEIR_MS = 3 * LEASE_MS, HUNGER_MS = 2500, ROLL_CALL_MS = 1200, ROSTER_MS = 5000, SEATS = 2 };

#define FOR_EACH_PEER(peer, world)                                                                 \
    for (Peer *peer = (world)->redis.peers; /* NOLINT(bugprone-macro-parentheses) */               \
         (peer) < (world)->redis.peers + PEERS; (peer)++)

void redis_wipe(World *world) {
    world->wiped_ms = world->now_ms;
    memset(&world->redis, 0, sizeof world->redis);
}

static Lease *lease_of(World *world, const JobRecord *record) {
    return &world->redis.leases[record - world->records];
}

Peer *redis_peer(World *world, int worker) {
    Peer *peer = &world->redis.peers[worker % PEERS];
    if (peer->worker < worker)
        *peer = (Peer){worker};
    return peer;
}

static void post(World *world, int worker, JobRecord *record, int attempts) {
    Peer *peer = redis_peer(world, worker);
    if (worker && peer->worker == worker && peer->news_count < COUNT_OF(peer->news))
        peer->news[peer->news_count++] = (News){record, attempts};
}

static void tell_owner(World *world, JobRecord *record, int attempts) {
    post(world, lease_of(world, record)->owner, record, attempts);
}

static bool is_silent(const World *world) {
    return !world->redis.pulse_ms || world->now_ms - world->redis.pulse_ms > SILENCE_MS;
}

static void pulse(World *world) {
    RedisModel *redis = &world->redis;
    if (is_silent(world)) {
        redis->since_ms = world->now_ms;
        for (int i = 0; i < RECORDS; i++)
            redis->leases[i].queued &= world->flaw == FLAW_STALE_OFFERS;
    }
    if (!redis->pulse_ms || world->now_ms - redis->pulse_ms > 100)
        redis->pulse_ms = world->now_ms;
}

static bool is_recovering(const World *world, int64_t length_ms) {
    return (is_silent(world) || world->now_ms - world->redis.since_ms < length_ms) &&
           world->flaw != FLAW_NO_GRACE;
}

/* Offers. */

void redis_refuse(World *world, int worker, int needs) {
    redis_peer(world, worker)->refused[needs] = ++world->order;
}

static bool has_refused(const Peer *peer, const Lease *lease) {
    return peer->refused[lease->needs] >= lease->order;
}

static bool is_hopeless(World *world, const Lease *lease) {
    FOR_EACH_PEER(peer, world)
    if (peer->roster_ms >= world->now_ms && !has_refused(peer, lease))
        return world->flaw == FLAW_FIRST_REFUSAL_STANDS;
    return !is_recovering(world, ROLL_CALL_MS);
}

static Peer *find_idle(World *world, int worker, const Lease *lease) {
    Peer *best = NULL;
    FOR_EACH_PEER(peer, world)
    if (peer->hungry_ms && peer->hungry_ms >= world->now_ms - HUNGER_MS && peer->worker != worker &&
        !(lease && has_refused(peer, lease)) && (!best || peer->hungry_ms < best->hungry_ms))
        best = peer;
    return best;
}

static bool ring(World *world, Peer *peer) {
    if (peer) {
        peer->hungry_ms = 0;
        post(world, peer->worker, NULL, 0);
    }
    return peer;
}

static void put_back(World *world, int worker, Lease *lease) {
    lease->queued = true;
    ring(world, find_idle(world, worker, lease));
}

/* Leases. */

static bool hold(World *world, const JobRecord *record, int64_t length_ms) {
    Identity *identity = &world->redis.identities[record->identity];
    if (identity->holder != record && identity->held_until_ms > world->now_ms)
        return false;
    identity->holder = record;
    identity->held_until_ms = world->now_ms + length_ms;
    return true;
}

static bool is_bound(const World *world, const JobRecord *record) {
    return world->redis.identities[record->identity].bound;
}

bool redis_has_cancelled(const World *world, const JobRecord *record) {
    return record->cancelled_ms && record->cancelled_ms <= world->now_ms &&
           (world->redis.restored || record->cancelled_ms >= world->wiped_ms);
}

static bool has_other_holder(const Lease *lease, int token) {
    return lease->token > 0 && lease->token != token;
}

static bool is_leased(const World *world, const Lease *lease, int token) {
    return has_other_holder(lease, token) && world->flaw != FLAW_NO_LEASES &&
           (lease->until_ms > world->now_ms || is_recovering(world, LEASE_MS));
}

static AnswerKind grant(World *world, Lease *lease, Asked *asked) {
    lease->taken_over |= has_other_holder(lease, asked->token);
    lease->token = asked->token;
    lease->until_ms = world->now_ms + LEASE_MS;
    asked->answer.after_death = lease->death && world->flaw != FLAW_DEATHS_FORGOTTEN;
    asked->answer.taken_over = lease->taken_over;
    return ANSWER_DONE;
}

static AnswerKind offer(World *world, Lease *lease, const Asked *asked) {
    if (!lease->order && !asked->with_record)
        return ANSWER_UNKNOWN;
    if (!lease->order) {
        lease->order = ++world->order;
        lease->needs = asked->record->needs;
    }
    lease->owner = asked->worker;
    lease->queued = true;
    if (lease->token == asked->token)
        lease->token = RELEASED;
    if (lease->token)
        put_back(world, asked->worker, lease);
    return lease->aside ? ANSWER_SET_ASIDE : ANSWER_OFFERED;
}

static AnswerKind claim(World *world, Lease *lease, Asked *asked) {
    const JobRecord *record = asked->record;
    if (!world->redis.restored && world->flaw != FLAW_NO_RESTORING)
        return ANSWER_FAILED;
    if (lease->parked) {
        asked->said = lease->parked_result;
        lease->token = asked->token;
        lease->until_ms = world->now_ms + LEASE_MS;
        lease->owner = asked->worker;
        hold(world, record, LEASE_MS);
        return ANSWER_PARKED;
    }
    int64_t since_ms = is_silent(world) ? world->now_ms : world->redis.since_ms;
    bool outdated = is_recovering(world, LEASE_MS) &&
                    (lease->token != RELEASED || (record->network && lease->until_ms < since_ms));
    if (asked->attempts > lease->attempts && (!lease->counted || outdated)) {
        lease->attempts = asked->attempts;
        lease->counted = lease->death = true;
    }
    bool may_be_running = !lease->token && (asked->was_elsewhere || asked->attempts);
    if (is_leased(world, lease, asked->token) ||
        (may_be_running && is_recovering(world, LEASE_MS))) {
        lease->owner = asked->worker;
        if (asked->permit && asked->permit == lease->attempts)
            lease->noted = asked->permit;
        return ANSWER_ELSEWHERE;
    }
    lease->occupies &= !lease->token;
    if (is_bound(world, record) || (!hold(world, record, HEIR_MS) && !asked->answer.cancelled)) {
        lease->queued = false;
        return is_bound(world, record) ? ANSWER_REPEATED : ANSWER_BUSY;
    }
    if (!asked->answer.cancelled && !asked->late && lease->attempts < record->max_attempts)
        return offer(world, lease, asked);
    lease->queued = false;
    return grant(world, lease, asked);
}

static void count(Lease *lease, const Asked *asked) {
    if (lease->attempts != asked->attempts)
        lease->noted = 0;
    lease->counted = true;
    lease->attempts = asked->attempts;
    lease->death = asked->death;
}

static AnswerKind keep(World *world, Lease *lease, const Asked *asked) {
    bool is_news = lease->queued || !lease->counted || lease->attempts != asked->attempts;
    count(lease, asked);
    lease->token = asked->token;
    lease->until_ms = world->now_ms + asked->length_ms;
    lease->occupies = asked->occupies;
    lease->expiry_ms = lease->until_ms;
    lease->queued = false;
    hold(world, asked->record, asked->length_ms);
    if (is_news && asked->foreign)
        tell_owner(world, asked->record, asked->attempts);
    return ANSWER_DONE;
}

static AnswerKind give_up(World *world, Lease *lease, const Asked *asked) {
    LeaseRequest request = asked->request;
    if (request == LEASE_REFUSE && lease->order && is_hopeless(world, lease))
        return ANSWER_DONE;
    if (request == LEASE_SPARE && !(lease->order && find_idle(world, asked->worker, lease)))
        return ANSWER_DONE;
    if (request == LEASE_PARK) {
        lease->counted = true;
        lease->attempts = asked->attempts;
        lease->parked = world->flaw != FLAW_NO_PARKING;
        lease->parked_result = asked->said;
    } else {
        count(lease, asked);
    }
    lease->token = RELEASED;
    lease->until_ms = world->now_ms;
    lease->occupies = lease->queued = false;
    hold(world, asked->record, HEIR_MS);
    if (asked->foreign)
        tell_owner(world, asked->record, -1);
    if (request == LEASE_PARK || request == LEASE_DROP || !lease->order || lease->parked)
        return request == LEASE_PARK ? ANSWER_DONE : ANSWER_BUSY;
    lease->aside |= request == LEASE_FAIL || request == LEASE_REFUSE;
    if (request == LEASE_FAIL)
        lease->needs = NEEDS_COUNT + (int)(asked->record - world->records);
    put_back(world, asked->worker, lease);
    return ANSWER_BUSY;
}

static AnswerKind settle(World *world, Lease *lease, const Asked *asked) {
    bool binds = asked->said == SAID_VERDICT && asked->surely_ours;
    world->redis.identities[asked->record->identity].bound |= binds;
    hold(world, asked->record, 0);
    *lease = (Lease){0};
    if (!binds && asked->attempts)
        *lease = (Lease){.token = RELEASED, .counted = true, .attempts = asked->attempts};
    return ANSWER_DONE;
}

static AnswerKind execute(World *world, Lease *lease, Asked *asked) {
    LeaseRequest request = asked->request;
    if (request == LEASE_CLAIM)
        return claim(world, lease, asked);
    if (request == LEASE_SETTLE)
        return settle(world, lease, asked);
    if (request == LEASE_FAIL)
        redis_refuse(world, asked->worker, NEEDS_COUNT + (int)(asked->record - world->records));
    if (request == LEASE_REFUSE && lease->order)
        redis_refuse(world, asked->worker, lease->needs);
    if (lease->token ? lease->token != asked->token : is_bound(world, asked->record))
        return request == LEASE_PARK ? ANSWER_DONE : ANSWER_BUSY;
    return request == LEASE_KEEP ? keep(world, lease, asked) : give_up(world, lease, asked);
}

void redis_execute(World *world, Asked *asked) {
    Lease *lease = lease_of(world, asked->record);
    bool ends = asked->request == LEASE_PARK || asked->request == LEASE_SETTLE;
    asked->answer = (LeaseAnswer){.cancelled = !ends && redis_has_cancelled(world, asked->record)};
    asked->answer.kind = execute(world, lease, asked);
    asked->executed_ms = world->now_ms;
    asked->answer.attempts = lease->counted ? lease->attempts : -1;
    if (asked->request == LEASE_KEEP && asked->answer.kind == ANSWER_DONE &&
        world->flaw != FLAW_NO_PERMITS)
        asked->answer.attempts = lease->noted ? lease->noted : -1;
}

/* Taking. */

static bool is_at_its_limit(const World *world, const JobRecord *record) {
    int running = 0;
    for (int i = 0; record->flow.tenant == LIMITED_TENANT && i < RECORDS; i++)
        running +=
            world->redis.leases[i].occupies && world->records[i].flow.tenant == LIMITED_TENANT;
    return running >= MAX_RUNNING && world->flaw != FLAW_NO_LIMITS;
}

static void take_one(World *world, JobRecord *record, Taking *taking) {
    Lease *lease = lease_of(world, record);
    lease->queued = false;
    if (lease->parked || is_leased(world, lease, taking->token))
        return;
    if (is_bound(world, record) || !hold(world, record, LEASE_MS)) {
        tell_owner(world, record, -1);
        return;
    }
    lease->occupies = true;
    lease->expiry_ms = world->now_ms + LEASE_MS;
    if (lease->owner != taking->worker)
        tell_owner(world, record, lease->attempts);
    Asked *asked = &taking->taken[taking->taken_count++];
    *asked = (Asked){.record = record, .token = taking->token, .executed_ms = world->now_ms};
    asked->answer = (LeaseAnswer){ANSWER_DONE, redis_has_cancelled(world, record),
                                  lease->counted ? lease->attempts : -1};
    grant(world, lease, asked);
}

static JobRecord *next_offer(World *world, Lane lane, int64_t after) {
    const Lease *leases = world->redis.leases;
    int best = -1;
    for (int i = 0; i < RECORDS; i++)
        if (leases[i].queued && leases[i].order > after &&
            place_of(world->records[i].partition).lane == lane &&
            (best < 0 || leases[i].order < leases[best].order))
            best = i;
    return best < 0 ? NULL : &world->records[best];
}

static void serve(World *world, Taking *taking, Lane lane, size_t most) {
    bool shunned[NEEDS_COUNT + RECORDS] = {0};
    JobRecord *record;
    for (int64_t after = 0;
         taking->taken_count < most && (record = next_offer(world, lane, after));) {
        Lease *lease = lease_of(world, record);
        after = lease->order;
        if (is_at_its_limit(world, record) || (lease->aside && shunned[lease->needs]))
            continue;
        if (!has_refused(redis_peer(world, taking->worker), lease) || is_hopeless(world, lease)) {
            take_one(world, record, taking);
            continue;
        }
        shunned[lease->needs] = true;
        if (!lease->aside) {
            lease->aside = true;
            put_back(world, taking->worker, lease);
            tell_owner(world, record, -1);
        }
    }
}

static void survey(World *world, Taking *taking) {
    for (JobRecord *record = world->records; record < world->records + RECORDS; record++) {
        const Lease *lease = lease_of(world, record);
        if (!lease->queued || !lease->aside || lease->needs >= NEEDS_COUNT)
            continue;
        if (!has_refused(redis_peer(world, taking->worker), lease))
            taking->sample = record;
        else if (is_hopeless(world, lease) && !is_at_its_limit(world, record))
            take_one(world, record, taking);
    }
}

void redis_take(World *world, Taking *taking) {
    for (size_t i = 0; i < taking->ended_count; i++)
        lease_of(world, taking->ended[i])->occupies = false;
    pulse(world);
    taking->failed = !world->redis.restored && world->flaw != FLAW_NO_RESTORING;
    if (taking->failed)
        return;
    serve(world, taking, LANE_INTERACTIVE, taking->interactive_count);
    serve(world, taking, LANE_BATCH, taking->count);
    bool hungry = taking->taken_count < taking->count;
    redis_peer(world, taking->worker)->hungry_ms = hungry ? world->now_ms : 0;
    for (int i = 0, rung = 0; !hungry && i < RECORDS && rung < 2; i++)
        rung +=
            world->redis.leases[i].queued && ring(world, find_idle(world, taking->worker, NULL));
    if (taking->surveys)
        survey(world, taking);
}

static void reap(World *world, int worker) {
    bool any = false;
    for (JobRecord *record = world->records; record < world->records + RECORDS; record++) {
        Lease *lease = lease_of(world, record);
        if (!lease->occupies || lease->expiry_ms > world->now_ms)
            continue;
        any = true;
        lease->occupies = false;
        if (lease->order && !lease->parked)
            put_back(world, worker, lease);
        tell_owner(world, record, -1);
    }
    if (any)
        post(world, worker, NULL, 0);
}

Beat redis_beat(World *world, int worker, bool takes_jobs, Seat seat) {
    Peer *own = redis_peer(world, worker);
    pulse(world);
    Beat beat = {world->redis.since_ms};
    FOR_EACH_PEER(peer, world) {
        peer->roster_ms *= peer->roster_ms > world->now_ms;
        peer->hungry_ms *= peer->hungry_ms > world->now_ms - HUNGER_MS;
        beat.others += peer != own && peer->seat_ms > world->now_ms;
    }
    if (takes_jobs)
        own->roster_ms = world->now_ms + ROSTER_MS;
    if (!is_recovering(world, LEASE_MS))
        reap(world, worker);
    beat.seated = seat == SEAT_HELD || (seat == SEAT_WANTED && beat.others < SEATS);
    own->seat_ms = beat.seated ? world->now_ms + GROUP_TIMEOUT_MS : 0;
    return beat;
}
