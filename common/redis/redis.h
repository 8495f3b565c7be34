/*
 * A blocking Redis client, for one thread at a time. An event loop uses common/redis/async.h.
 *
 * It connects when first used, and again after any failure. It never sends a command twice: one
 * that failed may still have run, so a caller that retries needs commands that bear repeating.
 */
#pragma once

#include <hiredis/hiredis.h>

#include "common/base/error.h"
#include "common/base/memory.h"

enum {
    REDIS_TIMEOUT_MS = 3000, /* For connecting, and for each wait on the server. */
    REDIS_SCRIPTS_MAX = 32,
};

typedef struct Redis Redis;

/* Checks the URL (see common/redis/url.h) and its TLS files. Does not connect. */
int redis_new(const char *url, Redis **redis, Error *error);
void redis_free(Redis *redis);
DEFINE_AUTO(Redis, redis_free)

/* "host:port". Safe to log. */
const char *redis_name(const Redis *redis);

/*
 * Has a Lua script loaded on every connection, and returns its SHA-1 for EVALSHA, which lives as
 * long as the client. `source` must live as long too.
 */
const char *redis_add_script(Redis *redis, const char *source);

/* Connects and logs in, unless connected. -EACCES means that the server refused the login. */
int redis_connect(Redis *redis, Error *error);

/*
 * Has every connection of the process tell `watcher`, on its own thread, of each primary and
 * replica that a sentinel names. Once this returns, the last watcher is called no more. NULL is
 * none.
 */
typedef void RedisWatcher(void *context, const char *host, int port);
void redis_watch_servers(RedisWatcher *watcher, void *context);

/* Commands that travel together. A zeroed pipeline is empty. */
typedef struct RedisPipeline {
    Buffer text;
    size_t count;
} RedisPipeline;

/* `format` is hiredis's: words split at spaces, %s, %b (pointer and size_t), %d, %lld. */
void redis_pipeline_add(RedisPipeline *pipeline, const char *format, ...);
void redis_pipeline_add_words(RedisPipeline *pipeline, const Bytes *words, size_t count);
void redis_pipeline_clear(RedisPipeline *pipeline);

static inline void redis_pipeline_clear_at_exit(RedisPipeline *pipeline) {
    redis_pipeline_clear(pipeline);
}

/* One reply for each command, in order. */
typedef struct RedisReplies {
    redisReply **items;
    size_t count;
} RedisReplies;

void redis_replies_clear(RedisReplies *replies);

static inline void redis_replies_clear_at_exit(RedisReplies *replies) {
    redis_replies_clear(replies);
}

/* Sends a pipeline and reads its replies. Error replies are among them, and are not a failure. */
int redis_exchange(Redis *redis, const RedisPipeline *pipeline, RedisReplies *replies,
                   Error *error);

/* Fails with -EREMOTEIO and the server's words if `reply` is an error. */
int redis_reply_check(const Redis *redis, const redisReply *reply, Error *error);

/* One command. An error reply is a failure. `reply` may be NULL. */
int redis_command(Redis *redis, redisReply **reply, Error *error, const char *format, ...);

/* For `AUTO(freeReplyObject) redisReply *reply = NULL`. */
DEFINE_AUTO(redisReply, freeReplyObject)
