/*
 * Redis for an event loop. A pool's thread does the waiting, name lookups and TLS included.
 * Whatever is sent in one turn of the loop, or during a round trip, goes out together.
 *
 * Every function here is called on the loop's thread, and so is every callback.
 */
#pragma once

#include <event2/event.h>

#include "common/redis/redis.h"

typedef struct RedisAsync RedisAsync;

/*
 * On success, `replies` has one reply for each command and none is an error. Otherwise `replies`
 * is NULL and `error` says why; the commands may or may not have run. Both die with the call.
 */
typedef void RedisCallback(void *context, const RedisReplies *replies, const Error *error);

/* Takes over `redis`, whose scripts must have been added, even on failure. */
int redis_async_new(struct event_base *loop, Redis *redis, RedisAsync **async, Error *error);

/*
 * Takes over the pipeline's commands and leaves it empty. They run in the order sent. `callback`,
 * unless NULL, is called once, in that order too, and never from within this call. While the
 * server is away each round trip fails at once or after REDIS_TIMEOUT_MS, with everything in it,
 * so the queue holds only what the caller sends in that time. The caller paces its retries.
 */
void redis_async_send(RedisAsync *async, RedisPipeline *pipeline, RedisCallback *callback,
                      void *context);

/* Sends what is still queued and waits for it, but makes no more callbacks. Not from a callback. */
void redis_async_free(RedisAsync *async);
DEFINE_AUTO(RedisAsync, redis_async_free)
