/* The workers' script on a real Redis of its own, with a clock that the test moves. */
#pragma once

#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/unit/unit.h"
#include "worker/fleet/redis/script.h"

extern const char offers_lua[], lease_lua[];

typedef struct Clocked {
    pid_t server;
    Redis *redis;
    char *source;
    const char *digest;
    int64_t now_ms;
    int64_t calls; /* In this millisecond. Each takes a microsecond. */
} Clocked;

#define CLOCKED_COMMAND(clocked, reply, ...)                                                       \
    assert_true(redis_command((clocked)->redis, reply, NULL, __VA_ARGS__) >= 0)

/* Keys live a thousand times as long, so that the real clock decides nothing. */
static const char clocked_prelude[] =
    "local real, clock = redis, table.remove(ARGV)\n"
    "local redis = {sha1hex = real.sha1hex, call = function(command, key, value, px, ms, ...)\n"
    "  if command == 'TIME' then return {0, clock} end\n"
    "  if px == 'PX' and command == 'SET' then ms = ms * 1000 end\n"
    "  return real.call(unpack({command, key, value, px, ms, ...}))\n"
    "end}\n";

static inline Clocked clocked_start(void) {
    char folder[] = "/tmp/mayfly-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    AUTO(free) char *path = xasprintf("%s/socket", folder);
    Clocked clocked = {fork(), .now_ms = 1000000};
    if (clocked.server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execlp("redis-server", "redis-server", "--port", "0", "--unixsocket", path, "--save", "",
               "--logfile", "/dev/null", NULL);
        _exit(EXIT_FAILURE);
    }
    AUTO(free) char *url = xasprintf("unix://%s", path);
    assert_int_equal(redis_new(url, &clocked.redis, NULL), 0);
    clocked.source = xasprintf("%s%s%s", clocked_prelude, offers_lua, lease_lua);
    clocked.digest = redis_add_script(clocked.redis, clocked.source);
    Error error;
    for (int i = 0; redis_connect(clocked.redis, &error) < 0; usleep(10000))
        if (i++ == 1000)
            fail_msg("%s", error.text);
    unlink(path);
    rmdir(folder);
    return clocked;
}

static inline void clocked_stop(Clocked *clocked) {
    redis_free(clocked->redis);
    free(clocked->source);
    kill(clocked->server, SIGKILL);
    waitpid(clocked->server, NULL, 0);
}

/* Of the keys that expire, only the holder of the identity "same" ages with it. */
static inline void clocked_advance(Clocked *clocked, int by_ms) {
    clocked->now_ms += by_ms;
    clocked->calls = 0;
    CLOCKED_COMMAND(clocked, NULL, "EVAL %s 1 p:holder:same %d",
                    "redis.call('PEXPIRE', KEYS[1], redis.call('PTTL', KEYS[1]) - ARGV[1])",
                    by_ms * 1000);
}

/* Calls the script with the prefix "p:". Its arguments are parted by '|'. */
PRINTF(2) static inline redisReply *clocked_call(Clocked *clocked, const char *format, ...) {
    AUTO(free) char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    assert_true(vasprintf(&text, format, arguments) >= 0);
    va_end(arguments);
    ScriptCall call = {0};
    const char *head[] = {"EVALSHA", clocked->digest, "1", "p:"};
    for (size_t i = 0; i < COUNT_OF(head); i++)
        script_add_text(&call, head[i]);
    for (char *rest = text; rest;)
        script_add_text(&call, strsep(&rest, "|"));
    assert_true(++clocked->calls < 1000);
    script_add_number(&call, clocked->now_ms * 1000 + clocked->calls);

    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    AUTO(redis_replies_clear) RedisReplies replies = {0};
    script_queue(&call, &pipeline);
    assert_int_equal(redis_exchange(clocked->redis, &pipeline, &replies, NULL), 0);
    if (replies.items[0]->type == REDIS_REPLY_ERROR)
        fail_msg("%s", replies.items[0]->str);
    replies.count = 0;
    return replies.items[0];
}
