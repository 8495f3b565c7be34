/*
 * The jobs that callers have handed to this gateway, from admission to their results. Every
 * interface sends its jobs through here. With --local the desk also does what a fleet would: it
 * answers repeats, and shares the slots among tenants. It belongs to the loop's thread.
 */
#pragma once

#include "producer-cli/gateway/core/backend.h"

enum { DESK_MAX_ORDERS = 200000 };

typedef struct Desk Desk;
typedef struct Order Order;

/*
 * Borrows `result`, whose batch has its stored name. Without one, `status` is the HTTP status for
 * `cause`: 4xx if the job was refused, and 503 if the platform failed.
 */
typedef void OrderDone(void *context, Result *result, int status, const char *cause);

typedef struct OrderTerms {
    const Tenant *tenant;
    void *context;
    OrderDone *done;                 /* Called once, unless the order is left. May be NULL. */
    void (*accepted)(void *context); /* Called before that, unless it fails first. May be NULL. */
    bool is_admitted;                /* job_admit() has passed it. */
    bool may_repeat;                 /* The caller chose its id. */
    bool is_lasting;                 /* It runs whether or not anyone waits, however late. */
    bool ends_when_accepted;         /* It is lasting, and `done` tells only of a failure before. */
    bool is_polled;                  /* Someone will ask for it by name, at any gateway. */
} OrderTerms;

Desk *desk_new(Backend *backend);

/* -EBUSY unless it can take so many more jobs, of so many bytes together. */
int desk_check_room(const Desk *desk, size_t count, size_t bytes, Error *error);
/* Takes a job that has a batch. No callback comes before this returns. */
Order *desk_order(Desk *desk, Job *job, OrderTerms terms);
/* No more callbacks come. Unless it is lasting, the job is cancelled. May be called from one. */
void order_leave(Order *order);

/* As client_cancel(), for jobs that wait here too. */
void desk_cancel(Desk *desk, const char *batch, const char *id, ClientReply *reply, void *context);

/* A NULL `id` stands for any job of the batch. */
bool desk_has(const Desk *desk, const char *batch, const char *id);
/* The ids of a batch's open orders, as a new array. */
json_t *desk_ids(const Desk *desk, const char *batch);
/* Every open order that has been admitted. */
PendingJobs desk_list(const Desk *desk, Arena *arena);
size_t desk_count(const Desk *desk);
/* See recent_find(). */
Audit *desk_recall(const Desk *desk, const char *batch, const char *id);

/* The HTTP status for a failure of job_admit(). */
int admission_status(int code);
