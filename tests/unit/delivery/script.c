/* Holds the model in redis.c to offers.lua and lease.lua, on a real Redis. */
#include "tests/unit/delivery/world.h"
#include "tests/unit/support/clocked.h"
#include "tests/unit/unit.h"

enum {
    SHARED_RECORDS = 2, /* They have one identity. */
    RIVALS = 3,
    STEPS = 120,
    JUMP_MS = 700, /* No life is a multiple of it, so nothing ends just as it is looked at. */
    MAX_ATTEMPTS = 2,
};

typedef struct Comparison {
    Clocked clocked;
    World *world;
    int answers[ANSWER_UNKNOWN + 1];
    int taken;
} Comparison;

static redisReply *ask_script(Comparison *both, const Asked *asked) {
    LeaseRequest request = asked->request;
    AUTO(free) char *rest = NULL;
    if (request == LEASE_CLAIM)
        rest = xasprintf("%d|%d|%d|%d|%d|0|0000000%d1 0|%s", asked->permit, MAX_ATTEMPTS,
                         asked->late, asked->was_elsewhere, asked->record->network,
                         asked->record->needs + 1, asked->with_record ? "job" : "");
    else if (request == LEASE_PARK)
        rest = xasprintf("%d|result|audit", asked->said);
    else if (request == LEASE_SETTLE)
        rest = xasprintf("%s|9999999|id|position|9999999",
                         asked->said == SAID_VERDICT && asked->surely_ours ? "first" : "");
    else
        rest = xasprintf("%s|%d|0|%d", asked->death ? "?" : "none", (int)asked->length_ms,
                         asked->occupies);
    int offset = (int)asked->record->offset;
    return clocked_call(&both->clocked, "%s|%d|%d|%d|jobs:0:%d:1|same|%d|1111111122222222|%d|%d|%s",
                        script_request_name(request), asked->worker, LEASE_MS, asked->token, offset,
                        offset, asked->foreign, asked->attempts, rest);
}

static void expect_same(const Asked *asked, const redisReply *reply, bool grants) {
    LeaseAnswer model = asked->answer, real = script_answer(reply);
    assert_int_equal(real.kind, model.kind);
    assert_int_equal(real.cancelled, model.cancelled);
    if (grants || asked->request == LEASE_CLAIM ||
        (asked->request == LEASE_KEEP && real.kind == ANSWER_DONE))
        assert_int_equal(real.attempts, model.attempts);
    if (real.kind == ANSWER_PARKED)
        assert_int_equal(script_number_at(reply, 3), asked->said);
    if (grants) {
        assert_int_equal(*script_text_at(reply, 3).data == '?', model.after_death);
        assert_int_equal(real.taken_over, model.taken_over);
    }
}

static void compare_request(Comparison *both, int worker) {
    World *world = both->world;
    Asked asked = {&world->records[world_random(world, SHARED_RECORDS)], LEASE_CLAIM, worker,
                   worker};
    if (world_random(world, 2))
        asked.request = 1 + world_random(world, LEASE_SETTLE);
    if (asked.request == LEASE_SETTLE && world_random(world, 2))
        asked.request = LEASE_KEEP;
    asked.attempts = world_random(world, 2) ? 0 : world_random(world, MAX_ATTEMPTS + 1);
    asked.permit = world_random(world, 2) ? asked.attempts : 0;
    asked.late = !world_random(world, 10);
    asked.length_ms = (int64_t)LEASE_MS * (1 + world_random(world, 2));
    asked.said = (Said)world_random(world, SAID_ERROR + 1);
    bool *flags[] = {&asked.foreign,     &asked.death,    &asked.was_elsewhere,
                     &asked.with_record, &asked.occupies, &asked.surely_ours};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        *flags[i] = world_random(world, 2);
    AUTO(freeReplyObject) redisReply *reply = ask_script(both, &asked);
    redis_execute(world, &asked);
    expect_same(&asked, reply, asked.request == LEASE_CLAIM && asked.answer.kind == ANSWER_DONE);
    both->answers[asked.answer.kind] += asked.request == LEASE_CLAIM;
}

/* It wants all or none, so that the order of serving does not matter. */
static void compare_take(Comparison *both, int worker) {
    int count = world_random(both->world, 4) ? SHARED_RECORDS + 1 : 0;
    AUTO(free) Taking *taking = xcalloc(1, sizeof *taking);
    *taking = (Taking){worker, worker, (size_t)count, (size_t)count};
    AUTO(freeReplyObject)
    redisReply *reply = clocked_call(&both->clocked, "take|%d|%d|%d|%d|%d|0", worker, LEASE_MS,
                                     worker, count, count);
    redis_take(both->world, taking);
    assert_int_equal(!reply->elements, taking->failed);
    if (taking->failed)
        return;
    assert_int_equal(reply->element[0]->elements, taking->taken_count);
    for (size_t i = 0; i < taking->taken_count; i++, both->taken++) {
        const redisReply *job = reply->element[0]->element[i];
        assert_int_equal(*script_text_at(job, 2).data - '0', taking->taken[i].record->offset);
        expect_same(&taking->taken[i], job->element[5], true);
    }
}

static void compare_beat(Comparison *both, int worker) {
    static const char *const seats[] = {"none", "wanted", "held"};
    bool takes_jobs = world_random(both->world, 4);
    Seat seat = (Seat)world_random(both->world, SEAT_HELD + 1);
    AUTO(freeReplyObject)
    redisReply *reply = clocked_call(&both->clocked, "beat|%d|%d|%d|%s|%d", worker, LEASE_MS,
                                     takes_jobs, seats[seat], GROUP_TIMEOUT_MS);
    Beat beat = redis_beat(both->world, worker, takes_jobs, seat);
    assert_int_equal(script_number_at(reply, 0), beat.since_ms);
    assert_int_equal(script_number_at(reply, 1), beat.seated);
    assert_int_equal(script_number_at(reply, 2), beat.others);
}

/* The order within one step is no promise, so it compares sums. */
static void compare_news(Comparison *both, int worker) {
    Peer *peer = redis_peer(both->world, worker);
    AUTO(freeReplyObject) redisReply *reply = NULL;
    CLOCKED_COMMAND(&both->clocked, &reply, "LPOP p:news:%d 100", worker);
    assert_int_equal(reply->elements, peer->news_count);
    int64_t difference = 0;
    for (size_t i = 0; i < peer->news_count; i++) {
        const News *news = &peer->news[i];
        const char *text = reply->element[i]->str;
        difference += news->record ? 100 + 10 * news->record->offset + news->attempts : 0;
        if (*text != '!')
            difference -= 100 + 10 * (strchr(text, ':')[3] - '0') + strtol(text, NULL, 10);
    }
    assert_int_equal(difference, 0);
    peer->news_count = 0;
}

static void disturb(Comparison *both) {
    World *world = both->world;
    int choice = world_random(world, 100);
    if (choice < 18) {
        world->now_ms += JUMP_MS;
        clocked_advance(&both->clocked, JUMP_MS);
    } else if (choice < 19) {
        redis_wipe(world);
        CLOCKED_COMMAND(&both->clocked, NULL, "FLUSHALL");
    } else if (choice < 50 && !world->redis.restored) {
        world->redis.restored = true;
        CLOCKED_COMMAND(&both->clocked, NULL, "SET p:restored 1");
        for (int i = 0; i < SHARED_RECORDS; i++)
            if (world->records[i].cancelled_ms)
                CLOCKED_COMMAND(&both->clocked, NULL, "HSET p:cancel-batch:%d jobs:0 %d", i, i + 1);
    }
}

/* Requests come in any order, as they can from workers that stall. */
static void compare(Comparison *both, uint64_t seed) {
    AUTO(free) World *world = both->world = xcalloc(1, sizeof *world);
    world->random = seed * 0x9e3779b97f4a7c15U;
    world->now_ms = both->clocked.now_ms;
    for (int i = 0; i < SHARED_RECORDS; i++)
        world->records[i] = (JobRecord){.offset = i,
                                        .max_attempts = MAX_ATTEMPTS,
                                        .needs = world_random(world, 2),
                                        .network = world_random(world, 2),
                                        .cancelled_ms = !world_random(world, 6)};
    redis_wipe(world);
    CLOCKED_COMMAND(&both->clocked, NULL, "FLUSHALL");
    for (int step = 0; step < STEPS; step++) {
        disturb(both);
        int worker = 1 + world_random(world, RIVALS), choice = world_random(world, 10);
        (choice < 6 ? compare_request : choice < 8 ? compare_take : compare_beat)(both, worker);
        compare_news(both, 1 + step % RIVALS);
    }
}

void redis_compare_with_script(uint64_t seed_count) {
    Comparison both = {clocked_start()};
    for (uint64_t seed = 1; seed <= seed_count; seed++)
        compare(&both, seed);
    clocked_stop(&both.clocked);
    for (size_t kind = 0; kind < COUNT_OF(both.answers); kind++)
        assert_true(both.answers[kind] > 0);
    assert_true(both.taken > 0);
}
