/* /v1/jobs/{id}/replay: runs an audited job again, and says what differs. */
#include "producer-cli/client/report/replay.h"

#include "common/model/shape.h"
#include "producer-cli/gateway/api/exchange.h"

#define REPLAY_BATCH "replays"

static void on_replayed(void *context, Result *result, int status, const char *cause) {
    Exchange *exchange = context;
    if (!result) {
        http_refuse(exchange->http, status, "%s", cause);
        return;
    }
    result->batch = tenant_own_batch(exchange->tenant, result->batch);
    exchange_answer(exchange, 200,
                    replay_to_json(exchange->state, result,
                                   differences_between(exchange->state, result, exchange->arena)));
}

static void on_found(Exchange *exchange, JobQueries found) {
    const JobQuery *query = found.items;
    Job *job;
    Error error;
    if (query->state != JOB_ENDED) {
        http_refuse(exchange->http, query->state == JOB_UNKNOWN ? 404 : 409,
                    "no job '%s' has ended in that batch", query->id);
    } else if (query->audit->job && query->audit->job->episode) {
        http_refuse(exchange->http, 409, "this route does not replay episodes");
    } else if (replay_job(query->audit, &job, &error) < 0) {
        http_refuse(exchange->http, 409, "%s", error.text);
    } else {
        /* The exchange can end in several ways, and its arena is freed in all of them. */
        exchange->state = arena_alloc(exchange->arena, 1, sizeof(Result));
        shape_copy(&result_shape, exchange->state, query->audit->result, exchange->arena);
        job->id = arena_printf(&job->arena, "%.20s", random_id().hex);
        job->batch = REPLAY_BATCH;
        exchange_order(exchange, job, (OrderTerms){.done = on_replayed});
    }
}

static void replay(Exchange *exchange) {
    const char *batch =
        exchange_batch(exchange, exchange_query(exchange, "batch") ?: DEFAULT_BATCH);
    exchange_find(exchange, (JobQueries){&(JobQuery){batch, exchange->captures.items[0], true}, 1},
                  on_found);
}

const Route replay_routes[] = {
    {"POST", "/v1/jobs/{id}/replay", replay, "Run a job again, and say what differs", "batch", NULL,
     "Replay"},
    {0},
};
