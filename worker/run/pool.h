/* Threads that do blocking work for an event loop. Their number follows the work. */
#pragma once

#include <sys/queue.h>

#include "common/base/error.h"

struct event_base;

typedef struct Pool Pool;

typedef struct Work {
    void (*perform)(struct Work *work); /* On one of the pool's threads. */
    void (*finish)(struct Work *work);  /* Afterwards, on the loop's. */
    STAILQ_ENTRY(Work) link;
} Work;

/*
 * Starts no thread yet. After each piece of work its thread calls `tidy`: at once if more work
 * comes, and otherwise after a pause that leaves the CPUs to whoever passes the outcome on.
 */
typedef void PoolTidy(void *context);
int pool_new(Pool **out, PoolTidy *tidy, void *context, Error *error);
void pool_attach(Pool *pool, struct event_base *base);
/* If no thread can be started, the work waits for one that is busy; with none at all, it aborts. */
void pool_submit(Pool *pool, Work *work);
/* All work must have finished. */
void pool_free(Pool *pool);
