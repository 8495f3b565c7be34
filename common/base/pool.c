#include "common/base/pool.h"

#include <event2/event.h>
#include <malloc.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/thread.h"

enum {
    TIDY_PAUSE_US = 10000, /* About what a Kafka transaction takes to commit and be read. */
    FEW_THREADS = 16,      /* More than these give back their memory after a quiet spell. */
    QUIET_S = 5,
};

typedef struct PoolWork {
    STAILQ_ENTRY(PoolWork) link;
    PoolFunction *perform;
    PoolFunction *finish;
    void *context;
} PoolWork;

typedef STAILQ_HEAD(PoolQueue, PoolWork) PoolQueue;

struct Pool {
    PoolOptions options;
    int wake_fd;

    /* The loop's alone. */
    Arena arena;
    LIST(pthread_t) threads;
    size_t unfinished;
    struct event *wake;
    struct event *quiet;

    pthread_mutex_t lock; /* For what follows. */
    pthread_cond_t changed;
    PoolQueue waiting;
    PoolQueue performed;
    bool closing;
};

static PoolWork *pop(PoolQueue *queue) {
    PoolWork *work = STAILQ_FIRST(queue);
    if (work)
        STAILQ_REMOVE_HEAD(queue, link);
    return work;
}

static void pause_while_idle(Pool *pool) {
    int64_t end_us = clock_steady_us() + TIDY_PAUSE_US;
    struct timespec end = {end_us / 1000000, end_us % 1000000 * 1000};
    pthread_mutex_lock(&pool->lock);
    if (STAILQ_EMPTY(&pool->waiting) && !pool->closing)
        pthread_cond_clockwait(&pool->changed, &pool->lock, CLOCK_MONOTONIC, &end);
    pthread_mutex_unlock(&pool->lock);
}

static void *serve(void *argument) {
    Pool *pool = argument;
    for (;;) {
        pthread_mutex_lock(&pool->lock);
        while (STAILQ_EMPTY(&pool->waiting) && !pool->closing)
            pthread_cond_wait(&pool->changed, &pool->lock);
        PoolWork *work = pool->closing ? NULL : pop(&pool->waiting);
        pthread_mutex_unlock(&pool->lock);
        if (!work)
            return NULL;

        work->perform(work->context);
        pthread_mutex_lock(&pool->lock);
        STAILQ_INSERT_TAIL(&pool->performed, work, link);
        pthread_mutex_unlock(&pool->lock);
        eventfd_write(pool->wake_fd, 1);
        if (pool->options.tidy) {
            pause_while_idle(pool);
            pool->options.tidy(pool->options.tidy_context);
        }
    }
}

static void on_wake(evutil_socket_t fd, UNUSED short events, void *argument) {
    Pool *pool = argument;
    eventfd_read(fd, &(eventfd_t){0});
    PoolQueue performed = STAILQ_HEAD_INITIALIZER(performed);
    pthread_mutex_lock(&pool->lock);
    STAILQ_CONCAT(&performed, &pool->performed);
    pthread_mutex_unlock(&pool->lock);
    for (PoolWork *work; (work = pop(&performed)); free(work)) {
        pool->unfinished--;
        if (work->finish)
            work->finish(work->context);
    }
    if (!pool->unfinished && pool->threads.count > FEW_THREADS)
        evtimer_add(pool->quiet, &(struct timeval){QUIET_S});
}

static void end_threads(Pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->changed);
    FOR_EACH (thread, pool->threads)
        pthread_join(*thread, NULL);
    pool->threads.count = 0;
    pool->threads.items = NULL;
    arena_clear(&pool->arena);
    pool->closing = false;
}

static void on_quiet(UNUSED evutil_socket_t fd, UNUSED short events, void *argument) {
    Pool *pool = argument;
    if (pool->unfinished)
        return;
    end_threads(pool);
    malloc_trim(0);
}

Pool *pool_new(struct event_base *loop, PoolOptions options) {
    Pool *pool = xcalloc(1, sizeof *pool);
    pool->options = options;
    pool->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (pool->wake_fd < 0) {
        log_error("cannot make an eventfd: %m");
        abort();
    }
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    STAILQ_INIT(&pool->waiting);
    STAILQ_INIT(&pool->performed);
    pool->wake = event_new(loop, pool->wake_fd, EV_READ | EV_PERSIST, on_wake, pool);
    event_add(pool->wake, NULL);
    pool->quiet = evtimer_new(loop, on_quiet, pool);
    return pool;
}

/* If none can be started, the work waits for one that is busy. */
static void add_thread(Pool *pool) {
    pthread_t thread;
    Error error;
    if (thread_start(&thread, pool->options.name, serve, pool, &error) == 0) {
        *LIST_ADD(&pool->arena, &pool->threads) = thread;
        return;
    }
    log_error("%s", error.text);
    if (pool->threads.count == 0)
        abort();
}

void pool_submit(Pool *pool, PoolFunction *perform, PoolFunction *finish, void *context) {
    if (++pool->unfinished > pool->threads.count && pool->threads.count < pool->options.max_threads)
        add_thread(pool);
    PoolWork *work = xcalloc(1, sizeof *work);
    *work = (PoolWork){.perform = perform, .finish = finish, .context = context};
    pthread_mutex_lock(&pool->lock);
    STAILQ_INSERT_TAIL(&pool->waiting, work, link);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->changed);
}

bool pool_is_closing(Pool *pool) {
    pthread_mutex_lock(&pool->lock);
    bool closing = pool->closing;
    pthread_mutex_unlock(&pool->lock);
    return closing;
}

void pool_free(Pool *pool) {
    end_threads(pool);
    STAILQ_CONCAT(&pool->waiting, &pool->performed);
    for (PoolWork *work; (work = pop(&pool->waiting));)
        free(work);
    event_free(pool->wake);
    event_free(pool->quiet);
    close(pool->wake_fd);
    free(pool);
}
