/*
 * Threads that do blocking work for an event loop: the one bridge between the two. Threads start
 * as work needs them. Every function but pool_is_closing() belongs to the loop's thread.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct event_base;

typedef struct Pool Pool;
typedef void PoolFunction(void *context);

typedef struct PoolOptions {
    const char *name;   /* Of its threads, at most 15 bytes. */
    size_t max_threads; /* With one, work is performed and finished in the order submitted. */
    /*
     * Unless NULL, a thread calls it after each piece of work: at once if more work comes, and
     * otherwise after a pause that leaves the CPUs to whoever passes the outcome on.
     */
    PoolFunction *tidy;
    void *tidy_context;
} PoolOptions;

/* A lack of descriptors, or of a first thread, is fatal, like a lack of memory. */
Pool *pool_new(struct event_base *loop, PoolOptions options);
/* Waits for the work in progress, drops the rest, and calls no more `finish`. */
void pool_free(Pool *pool);

/* Calls `perform` on a thread, then `finish`, if any, on the loop. Callers bound what they send. */
void pool_submit(Pool *pool, PoolFunction *perform, PoolFunction *finish, void *context);
/* For work that retries: whether pool_free() is waiting for it. */
bool pool_is_closing(Pool *pool);
