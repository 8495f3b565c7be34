#include "worker/run/pool.h"

#include <event2/event.h>
#include <malloc.h>
#include <sys/eventfd.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/thread.h"

enum {
    TIDY_PAUSE_US = 10000, /* About what a Kafka transaction takes to commit and be read. */
    FEW_THREADS = 16,      /* More than these give back their memory after a quiet spell. */
    QUIET_S = 5,
};

STAILQ_HEAD(Queue, Work);

struct Pool {
    /* The loop's alone. */
    Arena arena;
    LIST(pthread_t) threads;
    size_t unfinished;
    struct event *event;
    struct event *quiet;

    PoolTidy *tidy;
    void *context;
    int wake_fd;
    pthread_mutex_t lock; /* For what follows. */
    pthread_cond_t changed;
    struct Queue waiting;
    struct Queue performed;
    bool closing;
};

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
        Work *work = STAILQ_FIRST(&pool->waiting);
        if (work)
            STAILQ_REMOVE_HEAD(&pool->waiting, link);
        pthread_mutex_unlock(&pool->lock);
        if (!work)
            return NULL;

        work->perform(work);
        pthread_mutex_lock(&pool->lock);
        STAILQ_INSERT_TAIL(&pool->performed, work, link);
        pthread_mutex_unlock(&pool->lock);
        eventfd_write(pool->wake_fd, 1);
        pause_while_idle(pool);
        pool->tidy(pool->context);
    }
}

static void on_wake(evutil_socket_t fd, UNUSED short events, void *argument) {
    Pool *pool = argument;
    eventfd_t count;
    eventfd_read(fd, &count);
    struct Queue performed = STAILQ_HEAD_INITIALIZER(performed);
    pthread_mutex_lock(&pool->lock);
    STAILQ_CONCAT(&performed, &pool->performed);
    pthread_mutex_unlock(&pool->lock);
    for (Work *work; (work = STAILQ_FIRST(&performed));) {
        STAILQ_REMOVE_HEAD(&performed, link);
        pool->unfinished--;
        work->finish(work);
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

int pool_new(Pool **out, PoolTidy *tidy, void *context, Error *error) {
    int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0)
        return error_errno(error, "cannot make an eventfd");
    Pool *pool = xcalloc(1, sizeof *pool);
    pool->tidy = tidy;
    pool->context = context;
    pool->wake_fd = wake_fd;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    STAILQ_INIT(&pool->waiting);
    STAILQ_INIT(&pool->performed);
    *out = pool;
    return 0;
}

void pool_attach(Pool *pool, struct event_base *base) {
    pool->event = event_new(base, pool->wake_fd, EV_READ | EV_PERSIST, on_wake, pool);
    event_add(pool->event, NULL);
    pool->quiet = evtimer_new(base, on_quiet, pool);
}

static void add_thread(Pool *pool) {
    pthread_t thread;
    Error error;
    if (thread_start(&thread, "job", serve, pool, &error) == 0) {
        *LIST_ADD(&pool->arena, &pool->threads) = thread;
        return;
    }
    log_error("%s", error.text);
    if (pool->threads.count == 0)
        abort();
}

void pool_submit(Pool *pool, Work *work) {
    if (++pool->unfinished > pool->threads.count)
        add_thread(pool);
    pthread_mutex_lock(&pool->lock);
    STAILQ_INSERT_TAIL(&pool->waiting, work, link);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->changed);
}

void pool_free(Pool *pool) {
    end_threads(pool);
    if (pool->event) {
        event_free(pool->event);
        event_free(pool->quiet);
    }
    close(pool->wake_fd);
    free(pool);
}
