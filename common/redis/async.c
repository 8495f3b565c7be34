#include "common/redis/async.h"

#include <sys/eventfd.h>

#include "common/base/thread.h"

typedef struct Request {
    size_t command_count;
    RedisCallback *callback;
    void *context;
} Request;

/* One round trip: the requests that were waiting when the thread became free. */
typedef struct Trip {
    struct Trip *next;
    Arena arena;
    LIST(Request) requests;
    RedisPipeline pipeline;
    RedisReplies replies;
    bool failed;
    Error error;
} Trip;

struct RedisAsync {
    Redis *redis;
    pthread_t thread;
    bool has_thread;
    int done_fd;
    struct event *done_event;

    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t wake;
    Trip *waiting;
    Trip *done; /* Oldest first. */
    bool stopping;
};

static void trip_free(Trip *trip) {
    redis_pipeline_clear(&trip->pipeline);
    redis_replies_clear(&trip->replies);
    arena_clear(&trip->arena);
    free(trip);
}

/* Returns NULL when it is time to stop. */
static Trip *take_waiting(RedisAsync *async) {
    pthread_mutex_lock(&async->lock);
    while (!async->waiting && !async->stopping)
        pthread_cond_wait(&async->wake, &async->lock);
    Trip *trip = TAKE(async->waiting);
    pthread_mutex_unlock(&async->lock);
    return trip;
}

static void *serve(void *context) {
    RedisAsync *async = context;
    for (Trip *trip = take_waiting(async); trip; trip = take_waiting(async)) {
        trip->failed =
            redis_exchange(async->redis, &trip->pipeline, &trip->replies, &trip->error) < 0;
        redis_pipeline_clear(&trip->pipeline);

        pthread_mutex_lock(&async->lock);
        Trip **end = &async->done;
        while (*end)
            end = &(*end)->next;
        *end = trip;
        pthread_mutex_unlock(&async->lock);
        eventfd_write(async->done_fd, 1);
    }
    return NULL;
}

static void answer(const Redis *redis, Trip *trip) {
    size_t first = 0;
    FOR_EACH (request, trip->requests) {
        RedisReplies replies = {0};
        if (!trip->failed)
            replies = (RedisReplies){trip->replies.items + first, request->command_count};
        first += request->command_count;
        bool failed = trip->failed;
        for (size_t i = 0; i < replies.count && !failed; i++)
            failed = redis_reply_check(redis, replies.items[i], &trip->error) < 0;
        if (request->callback)
            request->callback(request->context, failed ? NULL : &replies,
                              failed ? &trip->error : NULL);
    }
}

static void on_done(evutil_socket_t fd, UNUSED short events, void *context) {
    RedisAsync *async = context;
    eventfd_read(fd, &(eventfd_t){0});
    pthread_mutex_lock(&async->lock);
    Trip *done = TAKE(async->done);
    pthread_mutex_unlock(&async->lock);
    while (done) {
        Trip *trip = done;
        done = trip->next;
        answer(async->redis, trip);
        trip_free(trip);
    }
}

int redis_async_new(struct event_base *loop, Redis *redis, RedisAsync **async, Error *error) {
    AUTO(redis_async_free) RedisAsync *made = xcalloc(1, sizeof *made);
    made->redis = redis;
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->wake, NULL);
    made->done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (made->done_fd < 0)
        return error_errno(error, "cannot make an eventfd for Redis");
    made->done_event = event_new(loop, made->done_fd, EV_READ | EV_PERSIST, on_done, made);
    if (!made->done_event || event_add(made->done_event, NULL) < 0)
        return error_set(error, -ENOMEM, "cannot watch for Redis's replies");
    int r = thread_start(&made->thread, "redis", serve, made, error);
    if (r < 0)
        return r;
    made->has_thread = true;
    *async = TAKE(made);
    return 0;
}

void redis_async_send(RedisAsync *async, RedisPipeline *pipeline, RedisCallback *callback,
                      void *context) {
    pthread_mutex_lock(&async->lock);
    if (!async->waiting)
        async->waiting = xcalloc(1, sizeof(Trip));
    Trip *trip = async->waiting;
    *LIST_ADD(&trip->arena, &trip->requests) = (Request){pipeline->count, callback, context};
    Bytes text = buffer_bytes(&pipeline->text);
    buffer_append(&trip->pipeline.text, text.data, text.size);
    trip->pipeline.count += pipeline->count;
    pthread_mutex_unlock(&async->lock);
    pthread_cond_signal(&async->wake);
    redis_pipeline_clear(pipeline);
}

void redis_async_free(RedisAsync *async) {
    if (!async)
        return;
    pthread_mutex_lock(&async->lock);
    async->stopping = true;
    pthread_mutex_unlock(&async->lock);
    pthread_cond_signal(&async->wake);
    if (async->has_thread)
        pthread_join(async->thread, NULL);
    while (async->done) {
        Trip *trip = async->done;
        async->done = trip->next;
        trip_free(trip);
    }
    if (async->done_event)
        event_free(async->done_event);
    fd_close(&async->done_fd);
    pthread_cond_destroy(&async->wake);
    pthread_mutex_destroy(&async->lock);
    redis_free(async->redis);
    free(async);
}
