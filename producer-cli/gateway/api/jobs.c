/* /v1/jobs: one job at a time. */
#include "common/base/text.h"
#include "producer-cli/gateway/api/exchange.h"

static json_t *pending_json(const char *batch, const char *id) {
    return json_pack("{ss ss ss}", "id", id, "batch", batch, "state", "pending");
}

static void on_done(void *context, Result *result, int status, const char *cause) {
    Exchange *exchange = context;
    if (result)
        exchange_answer(exchange, 200, exchange_result_json(exchange, result));
    else
        http_refuse(exchange->http, status, "%s", cause);
}

static void on_accepted(void *context) {
    Exchange *exchange = context;
    const JobQuery *name = exchange->state;
    exchange_answer(exchange, 202, pending_json(name->batch, name->id));
}

static void submit(Exchange *exchange) {
    bool wait = true;
    json_auto_t *json =
        exchange_flag(exchange, "wait", &wait) ? exchange_json(exchange, 400) : NULL;
    if (!json)
        return;
    Job *job;
    Error error;
    if (job_from_json(json, &job, &error) < 0) {
        http_refuse(exchange->http, 400, "%s", error.text);
        return;
    }
    OrderTerms terms = {.done = on_done, .may_repeat = job->id != NULL};
    job->id = job->id ?: arena_printf(&job->arena, "%.20s", random_id().hex);
    job->batch = job->batch ?: DEFAULT_BATCH;
    exchange_warm(exchange, job);
    if (!json_is_string(json_object_get(json, "lane")) && wait)
        job->lane = LANE_INTERACTIVE;
    if (!wait) {
        JobQuery *name = exchange->state = arena_alloc(exchange->arena, 1, sizeof *name);
        *name = (JobQuery){arena_text(exchange->arena, job->batch),
                           arena_text(exchange->arena, job->id)};
        terms.accepted = on_accepted;
        terms.ends_when_accepted = terms.is_polled = true;
    }
    exchange_order(exchange, job, terms);
}

static const char *batch_asked(const Exchange *exchange) {
    return exchange_query(exchange, "batch") ?: DEFAULT_BATCH;
}

static void find(Exchange *exchange, bool whole, JobsFound *then) {
    if (!exchange->state)
        exchange->state = (void *)exchange_batch(exchange, batch_asked(exchange));
    JobQuery query = {exchange->state, exchange->captures.items[0], whole};
    exchange_find(exchange, (JobQueries){&query, 1}, then);
}

/* Answers for a job that has not ended, and returns whether it did. */
static bool answer_unless_ended(Exchange *exchange, const JobQuery *job) {
    if (job->state == JOB_UNKNOWN)
        http_refuse(exchange->http, 404, "there is no job '%s' in the batch '%s'", job->id,
                    batch_asked(exchange));
    else if (job->state == JOB_PENDING)
        exchange_answer(exchange, 202, pending_json(batch_asked(exchange), job->id));
    return job->state != JOB_ENDED;
}

static void fetch(Exchange *exchange);

static void on_fetched(Exchange *exchange, JobQueries found) {
    bool wait = false;
    if (!exchange_flag(exchange, "wait", &wait))
        return;
    if (wait && found.items->state == JOB_PENDING)
        exchange_later(exchange, fetch);
    else if (!answer_unless_ended(exchange, found.items))
        exchange_answer(exchange, 200, exchange_result_json(exchange, found.items->audit->result));
}

static void fetch(Exchange *exchange) {
    find(exchange, false, on_fetched);
}

static void on_audit(Exchange *exchange, JobQueries found) {
    if (answer_unless_ended(exchange, found.items))
        return;
    Audit *audit = found.items->audit;
    audit->result->batch = batch_asked(exchange);
    if (audit->job)
        audit->job->batch = audit->result->batch;
    exchange_answer(exchange, 200, audit_to_json(audit));
}

static void fetch_audit(Exchange *exchange) {
    find(exchange, true, on_audit);
}

static void cancel_found(Exchange *exchange, JobQueries found) {
    const JobQuery *job = found.items;
    if (job->state == JOB_UNKNOWN)
        answer_unless_ended(exchange, job);
    else
        desk_cancel(exchange->gateway->desk, job->batch, job->id, exchange_confirm, exchange);
}

static void cancel(Exchange *exchange) {
    find(exchange, false, cancel_found);
}

const Route jobs_routes[] = {
    {"POST", "/v1/jobs", submit, "Run a job, and wait for its result unless told not to", "wait",
     "Job", "Result"},
    {"GET", "/v1/jobs/{id}", fetch, "A job's result", "batch wait", NULL, "Result"},
    {"GET", "/v1/jobs/{id}/audit", fetch_audit, "A job's audit record", "batch", NULL, "Audit"},
    {"DELETE", "/v1/jobs/{id}", cancel, "Cancel a job, unless it has ended", "batch"},
    {0},
};
