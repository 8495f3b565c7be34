/*
 * Holds the model in redis.c to lease.lua, on a real Redis. A millisecond of the model is a second
 * there, and time passes by shortening what Redis holds, so the real clock decides nothing.
 */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/redis/redis.h"
#include "tests/unit/delivery/world.h"
#include "tests/unit/unit.h"

extern const char lease_lua[];

enum {
    SHARED_RECORDS = 2, /* They have one identity. */
    RIVALS = 2,         /* For each record. */
    STEPS = 100,
    SCALE = 1000,
    JUMP_MS = 700, /* No life is a multiple of it, so nothing ends just as it is looked at. */
    START_TRIES = 3000,
};

static const char age_lua[] =
    "for _, key in ipairs(redis.call('KEYS', 'lease*')) do\n"
    "  if redis.call('HEXISTS', key, 'until') == 1 then\n"
    "    redis.call('HINCRBY', key, 'until', '-' .. ARGV[1]) end\n"
    "end\n"
    "redis.call('PEXPIRE', 'holder', redis.call('PTTL', 'holder') - ARGV[1])\n";

#define COMMAND(redis, ...) assert_true(redis_command(redis, NULL, NULL, __VA_ARGS__) >= 0)

static redisReply *ask_script(Redis *redis, const char *digest, const SimJob *job) {
    static const char *const names[] = {"", "claim", "keep", "check", "release", "park", "settle"};
    LeaseRequest request = job->queued.asking;
    AUTO(free) char *arguments = NULL;
    if (request == LEASE_PARK)
        arguments = xasprintf("%d result audit", job->said);
    else if (request == LEASE_SETTLE)
        arguments = xasprintf("%d %s 9999999 position 9999999", job->sent_attempts,
                              job->said == SAID_VERDICT && job->surely_ours ? "first" : "%s");
    else
        arguments = xasprintf("%d %s 0", job->sent_attempts, job->sent_death ? "death" : "none");
    int offset = (int)job->record->offset;
    AUTO(free)
    char *format = xasprintf("EVALSHA %s 8 lease%d holder verdict cancel%d none restored audit "
                             "latest %s %u jobs:0 %d %d %s",
                             digest, offset, offset, names[request], job->token, offset,
                             LEASE_MS * SCALE, arguments);
    redisReply *reply = NULL;
    Error error;
    if (redis_command(redis, &reply, &error, format, "") < 0)
        fail_msg("%s", error.text);
    return reply;
}

static void expect_same(const SimJob *job, const redisReply *reply) {
    static const char *const words[] = {"unrestored", "done", "busy", "parked", "repeated"};
    LeaseAnswer answer = job->answer;
    redisReply **items = reply->element;
    assert_string_equal(items[0]->str, words[answer.kind]);
    assert_int_equal(items[1]->integer, answer.cancelled);
    if (answer.kind == ANSWER_PARKED) {
        assert_int_equal(items[2]->integer, answer.attempts);
        assert_int_equal(items[3]->integer, job->said);
    } else if (answer.kind == ANSWER_DONE && job->queued.asking == LEASE_CLAIM) {
        assert_int_equal(items[2]->integer, answer.attempts);
        assert_int_equal(strcmp(items[3]->str, "death") == 0, answer.after_death);
        assert_int_equal(items[5]->integer, answer.taken_over);
    }
}

static void restore(World *world, Redis *redis) {
    world->restored = true;
    COMMAND(redis, "SET restored 1");
    for (int i = 0; i < SHARED_RECORDS; i++)
        if (world->records[i].cancelled_ms)
            COMMAND(redis, "HSET cancel%d jobs:0 %d", i, i + 1);
}

static void disturb(World *world, Redis *redis) {
    int choice = world_random(world, 100);
    world->now_ms += choice < 30 ? JUMP_MS : 0;
    if (choice < 30) {
        COMMAND(redis, "EVAL %s 0 %d", age_lua, JUMP_MS * SCALE);
    } else if (choice < 34) {
        redis_wipe(world);
        COMMAND(redis, "FLUSHALL");
    } else if (choice < 60) {
        restore(world, redis);
    }
}

/* Requests come in any order, as they can from workers that stall. */
static void compare(Redis *redis, const char *digest, uint64_t seed, int *claims) {
    AUTO(free) World *world = xcalloc(1, sizeof *world);
    *world = (World){.random = seed * 0x9e3779b97f4a7c15U, .now_ms = JUMP_MS};
    for (int i = 0; i < SHARED_RECORDS; i++)
        world->records[i] = (JobRecord){.offset = i, .cancelled_ms = !world_random(world, 4)};
    redis_wipe(world);
    COMMAND(redis, "FLUSHALL");
    for (int step = 0; step < STEPS; step++) {
        disturb(world, redis);
        SimJob job = {.token = 1 + (unsigned)world_random(world, SHARED_RECORDS * RIVALS)};
        job.record = &world->records[job.token % SHARED_RECORDS];
        job.queued.asking =
            world_random(world, 2) ? LEASE_CLAIM : 1 + world_random(world, LEASE_SETTLE);
        job.sent_attempts = world_random(world, 3);
        job.sent_death = world_random(world, 2);
        job.said = (Said)world_random(world, SAID_ERROR + 1);
        job.surely_ours = world_random(world, 2);
        AUTO(freeReplyObject) redisReply *reply = ask_script(redis, digest, &job);
        redis_execute(world, &job);
        expect_same(&job, reply);
        claims[job.answer.kind] += job.queued.asking == LEASE_CLAIM;
    }
}

void redis_compare_with_script(uint64_t seed_count) {
    char folder[] = "/tmp/mayfly-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    AUTO(free) char *path = xasprintf("%s/socket", folder);
    pid_t server = fork();
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execlp("redis-server", "redis-server", "--port", "0", "--unixsocket", path, "--save", "",
               "--logfile", "/dev/null", NULL);
        _exit(EXIT_FAILURE);
    }
    AUTO(free) char *url = xasprintf("unix://%s", path);
    AUTO(redis_free) Redis *redis = NULL;
    assert_int_equal(redis_new(url, &redis, NULL), 0);
    const char *digest = redis_add_script(redis, lease_lua);
    for (int i = 0; redis_connect(redis, NULL) < 0; usleep(10000))
        assert_true(i++ < START_TRIES);
    unlink(path);
    rmdir(folder);

    int claims[ANSWER_REPEATED + 1] = {0};
    for (uint64_t seed = 1; seed <= seed_count; seed++)
        compare(redis, digest, seed, claims);
    for (size_t kind = 0; kind < COUNT_OF(claims); kind++)
        assert_true(claims[kind] > 0);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
}
