/*
 * A request that has found its route and its tenant. A route's function must end it, now or later:
 * with a function of this file or of http/request.h. After that the exchange is gone.
 */
#pragma once

#include "producer-cli/gateway/core/desk.h"
#include "producer-cli/gateway/http/server.h"

/* The batch of a job that names none. */
#define DEFAULT_BATCH "http"
#define JSON_TYPE "application/json"

typedef struct Exchange Exchange;
typedef void ExchangeStep(Exchange *exchange);

/* Each interface has a table of these, which ends with a zeroed row. The first match counts. */
typedef struct Route {
    const char *method;
    const char *path; /* A segment in braces, as in /v1/jobs/{id}, matches any. */
    ExchangeStep *serve;

    /* A route with a summary is in /openapi.json, and refuses parameters that it does not list. */
    const char *summary;
    const char *query; /* Names with spaces between them. openapi.c describes each. */
    const char *body;  /* These two name schemas of openapi.c. "[X]" is JSON Lines of X. */
    const char *answer;

    bool is_open;      /* It needs no token. */
    bool takes_a_file; /* The body is in http->body_fd, and may be as large as a blob. */
    int busy_status;   /* What it answers in place of 503. */
} Route;

typedef struct Gateway {
    Backend backend;
    Desk *desk;
    HttpServer *server;
    const Route *const *interfaces; /* Up to a NULL. */
    bool is_draining;
    json_t *answered; /* From the labels of a metric to a count. */
} Gateway;

struct Exchange {
    HttpRequest *http;
    Arena *arena; /* The request's. */
    Gateway *gateway;
    Backend *backend;
    const Tenant *tenant;
    const Route *route;
    Strings captures; /* The segments that the route has in braces. */
    void *state;      /* The route's own. */

    /* For the functions below. */
    Order *order;
    int (*work)(Exchange *exchange, Error *error);
    ExchangeStep *then;
    json_t *answer;
    int code;
    char *cause;
};

/* A parameter of the query, or NULL. */
const char *exchange_query(const Exchange *exchange, const char *name);
/* Reads one as true or false, and leaves `value` if it is absent. If false, it has refused. */
bool exchange_flag(Exchange *exchange, const char *name, bool *value);
/* The name that this tenant's batch is stored under. NULL stays NULL. */
const char *exchange_batch(Exchange *exchange, const char *batch);
/* The body as a new JSON object, or NULL after refusing it with `status`. It frees the body. */
json_t *exchange_json(Exchange *exchange, int status);

/* Takes `json`. */
void exchange_answer(Exchange *exchange, int status, json_t *json);
/* The JSON that the tenant sees. It changes the batch's name in `result`. */
json_t *exchange_result_json(const Exchange *exchange, Result *result);

/*
 * Calls `work` on a thread of `pool`. If that fails, refuses with the status for its errno (see
 * admission_status). Otherwise calls `then`, or with none answers with exchange->answer.
 */
void exchange_work(Exchange *exchange, Pool *pool, int (*work)(Exchange *exchange, Error *error),
                   ExchangeStep *then);
/* Calls `then` in a moment, unless the caller has gone by then. */
void exchange_later(Exchange *exchange, ExchangeStep *then);

/*
 * Hands a job to the desk for this tenant, with the exchange as the callbacks' context. If the
 * caller hangs up first, that leaves the order and ends the exchange. A callback that does not end
 * the exchange sets its `order` to NULL.
 */
void exchange_order(Exchange *exchange, Job *job, OrderTerms terms);
/* A ClientReply that ends the exchange in `context`, with 204 or 503. */
void exchange_confirm(void *context, Result *none, const char *failure);
/* Starts Python warm if the gateway was told to, unless the job says otherwise. */
void exchange_warm(const Exchange *exchange, Job *job);

typedef struct JobQuery {
    const char *batch; /* As stored. */
    const char *id;
    bool whole;   /* Otherwise the record may have only the job, the result and `finished_ms`. */
    bool is_open; /* At this gateway. */
    JobState state;
    Audit *audit; /* With JOB_ENDED. It is freed when `then` returns. */
} JobQuery;

typedef LIST(JobQuery) JobQueries;
typedef void JobsFound(Exchange *exchange, JobQueries found);

/* Finds what has become of some jobs, wherever they were sent. Refuses if it cannot. */
void exchange_find(Exchange *exchange, JobQueries queries, JobsFound *then);

/* The status that a caller who has gone is counted under. */
enum { STATUS_CALLER_GONE = 499 };
