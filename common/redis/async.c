#include "common/redis/async.h"

#include "common/base/pool.h"

typedef struct RedisRequest {
    size_t command_count;
    RedisCallback *callback;
    void *context;
} RedisRequest;

/* One round trip: the requests that were made since the last one left. */
typedef struct RedisTrip {
    Arena arena;
    LIST(RedisRequest) requests;
    RedisPipeline pipeline; /* Empty once it has been sent. */
    RedisReplies replies;
    bool failed;
    Error error;
} RedisTrip;

struct RedisAsync {
    Redis *redis;
    Pool *pool;
    struct event *depart;
    RedisTrip next;
    RedisTrip away; /* The pool's, while it has requests. */
};

static void trip_clear(RedisTrip *trip) {
    redis_replies_clear(&trip->replies);
    arena_clear(&trip->arena);
    *trip = (RedisTrip){0};
}

static void exchange(void *context) {
    RedisAsync *async = context;
    RedisTrip *trip = &async->away;
    trip->failed = trip->pipeline.count &&
                   redis_exchange(async->redis, &trip->pipeline, &trip->replies, &trip->error) < 0;
    redis_pipeline_clear(&trip->pipeline);
}

static void on_exchanged(void *context) {
    RedisAsync *async = context;
    RedisTrip *trip = &async->away;
    size_t first = 0;
    FOR_EACH (request, trip->requests) {
        RedisReplies replies = {0};
        if (!trip->failed)
            replies = (RedisReplies){trip->replies.items + first, request->command_count};
        first += request->command_count;
        bool failed = trip->failed;
        for (size_t i = 0; i < replies.count && !failed; i++)
            failed = redis_reply_check(async->redis, replies.items[i], &trip->error) < 0;
        if (request->callback)
            request->callback(request->context, failed ? NULL : &replies,
                              failed ? &trip->error : NULL);
    }
    trip_clear(trip);
    if (async->next.requests.count)
        event_active(async->depart, 0, 0);
}

static void on_depart(UNUSED evutil_socket_t fd, UNUSED short events, void *context) {
    RedisAsync *async = context;
    if (async->away.requests.count)
        return;
    async->away = async->next;
    async->next = (RedisTrip){0};
    pool_submit(async->pool, exchange, on_exchanged, async);
}

int redis_async_new(struct event_base *loop, Redis *redis, RedisAsync **async,
                    UNUSED Error *error) {
    RedisAsync *made = *async = xcalloc(1, sizeof *made);
    made->redis = redis;
    made->pool = pool_new(loop, (PoolOptions){"redis", 1});
    made->depart = event_new(loop, -1, 0, on_depart, made);
    return 0;
}

void redis_async_send(RedisAsync *async, RedisPipeline *pipeline, RedisCallback *callback,
                      void *context) {
    RedisTrip *trip = &async->next;
    *LIST_ADD(&trip->arena, &trip->requests) = (RedisRequest){pipeline->count, callback, context};
    buffer_append(&trip->pipeline.text, pipeline->text.data, pipeline->text.size);
    trip->pipeline.count += pipeline->count;
    redis_pipeline_clear(pipeline);
    event_active(async->depart, 0, 0);
}

void redis_async_free(RedisAsync *async) {
    pool_free(async->pool);
    exchange(async); /* The pool may have dropped it unsent. */
    trip_clear(&async->away);
    async->away = async->next;
    exchange(async);
    trip_clear(&async->away);
    event_free(async->depart);
    redis_free(async->redis);
    free(async);
}
