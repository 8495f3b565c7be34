/* /v1/batches/{batch}: what has become of a batch, whoever sent it. */
#include <poll.h>

#include "common/avro/codec.h"
#include "common/base/text.h"
#include "producer-cli/client/report/batch_list.h"
#include "producer-cli/client/report/summary.h"
#include "producer-cli/gateway/api/feed.h"
#include "producer-cli/gateway/core/grants.h"

typedef struct BatchView {
    Exchange *exchange;
    const char *name; /* The caller's. */
    const char *stored;
    Strings waiting; /* With --local, the ids of its jobs that have not ended. */
    bool wait, with_ids;
    Feed feed;
} BatchView;

static BatchView *view_of(Exchange *exchange) {
    BatchView *view = exchange->state;
    if (!view) {
        view = exchange->state = arena_alloc(exchange->arena, 1, sizeof *view);
        const char *name = exchange->captures.items[0];
        *view = (BatchView){exchange, name, exchange_batch(exchange, name)};
    }
    return view;
}

static void note_waiting(BatchView *view) {
    Exchange *exchange = view->exchange;
    json_auto_t *ids =
        exchange->backend->local ? desk_ids(exchange->gateway->desk, view->stored) : NULL;
    for (size_t i = 0; i < json_array_size(ids); i++)
        *LIST_ADD(exchange->arena, &view->waiting) =
            arena_text(exchange->arena, json_string_value(json_array_get(ids, i)));
}

/* The history is borrowed even after a failure. */
static int read_outcomes(const BatchView *view, Outcomes *outcomes, Error *error) {
    int r =
        archive_borrow(view->exchange->backend->archive, view->stored, outcomes->history, error);
    if (r < 0 || history_load_manifest(outcomes->history, error) < 0)
        return -EIO;
    FOR_EACH (id, view->waiting)
        if (outcomes_expect(outcomes, *id, error) < 0)
            return -EIO;
    r = outcomes_read(outcomes, error);
    if (r == -ENOENT && !outcomes->ids.count)
        return error_set(error, r, "there is no batch named '%s'", view->name);
    return r < 0 ? -EIO : 0;
}

static int add_to_summary(Result *result, void *context, UNUSED Error *error) {
    summary_add(context, result);
    return 0;
}

static int add_ids(Outcomes *outcomes, json_t *json, Error *error) {
    json_t *ids = json_array();
    json_t *parts = outcomes->history->manifest.parts;
    json_object_set_new(json, "missing_ids", ids);
    json_object_set_new(json, "parts", parts ? json_incref(parts) : json_object());
    const char *id;
    int r;
    for (uint64_t place = 0; (r = outcomes_next_missing(outcomes, &place, &id, error)) > 0;)
        json_array_append_new(ids, json_string(id));
    return r < 0 ? -EIO : 0;
}

static int summarise(Exchange *exchange, Error *error) {
    static const int64_t ks[] = {1, 5, 10, 100};
    const BatchView *view = exchange->state;
    AUTO(summary_clear) Summary summary = {.label = exchange_query(exchange, "by")};
    History history;
    AUTO(outcomes_clear)
    Outcomes outcomes = {&history, .visit = add_to_summary, .context = &summary};
    int r = read_outcomes(view, &outcomes, error);
    if (r == 0) {
        history.batch = view->name;
        exchange->answer = outcomes_to_json(&outcomes);
        json_object_update_new(exchange->answer, summary_to_json(&summary, ks, COUNT_OF(ks)));
        r = view->with_ids ? add_ids(&outcomes, exchange->answer, error) : 0;
    }
    archive_give_back(exchange->backend->archive, &history);
    return r;
}

static void show(Exchange *exchange) {
    BatchView *view = view_of(exchange);
    note_waiting(view);
    if (exchange_flag(exchange, "ids", &view->with_ids))
        exchange_work(exchange, exchange->backend->scans, summarise, NULL);
}

static int add_to_feed(Result *result, void *context, Error *error) {
    BatchView *view = context;
    int r = grants_add_all(view->exchange->backend->store, view->feed.tenant, result, NULL, error);
    return r < 0 ? r : feed_result(&view->feed, result, error);
}

static int check_caller(UNUSED const Outcomes *outcomes, void *context, Error *error) {
    const BatchView *view = context;
    return poll(&(struct pollfd){view->feed.fd}, 1, 0) > 0
               ? error_set(error, -EPIPE, "the caller has gone")
               : 0;
}

static int scan_results(Exchange *exchange, Error *error) {
    BatchView *view = exchange->state;
    History history;
    AUTO(outcomes_clear)
    Outcomes outcomes = {&history, view->wait, add_to_feed, check_caller, view};
    int r = read_outcomes(view, &outcomes, error);
    archive_give_back(exchange->backend->archive, &history);
    exchange->backend->followers -= view->wait;
    return r;
}

static void stream_results(Exchange *exchange) {
    BatchView *view = view_of(exchange);
    Backend *backend = exchange->backend;
    if (!exchange_flag(exchange, "wait", &view->wait))
        return;
    if (view->wait && backend->local && desk_has(exchange->gateway->desk, view->stored, NULL)) {
        exchange_later(exchange, stream_results);
    } else if (view->wait && backend->followers == FOLLOWERS_MAX) {
        http_refuse(exchange->http, 503, "%d callers are already waiting on this route; try again",
                    FOLLOWERS_MAX);
    } else if (feed_open(&view->feed, exchange, schema_of_result(), true)) {
        backend->followers += view->wait;
        note_waiting(view);
        feed_fill(&view->feed, exchange, scan_results);
    }
}

static int read_list(Exchange *exchange, Error *error) {
    History history;
    json_auto_t *all = NULL;
    int r = archive_borrow(exchange->backend->archive, NULL, &history, error);
    if (r == 0)
        r = batch_list_read(&history, &all, error);
    archive_give_back(exchange->backend->archive, &history);
    json_t *own = json_array();
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *entry = json_array_get(all, i);
        const char *name =
            tenant_own_batch(exchange->tenant, json_string_value(json_object_get(entry, "batch")));
        if (name && json_object_set_new(entry, "batch", json_string(name)) == 0)
            json_array_append(own, entry);
    }
    exchange->answer = json_pack("{so}", "batches", own);
    return r < 0 ? -EIO : 0;
}

static void list(Exchange *exchange) {
    exchange_work(exchange, exchange->backend->scans, read_list, NULL);
}

static void cancel_known(Exchange *exchange) {
    desk_cancel(exchange->gateway->desk, view_of(exchange)->stored, NULL, exchange_confirm,
                exchange);
}

/* A manifest is proof enough, and far quicker to find than the jobs. */
static int prove_known(Exchange *exchange, Error *error) {
    const BatchView *view = exchange->state;
    History history;
    int r = archive_borrow(exchange->backend->archive, view->stored, &history, error);
    bool is_known = r == 0 && history_load_manifest(&history, error) == 0 && history.manifest.parts;
    archive_give_back(exchange->backend->archive, &history);
    if (is_known)
        return 0;
    AUTO(outcomes_clear) Outcomes outcomes = {&history};
    r = read_outcomes(view, &outcomes, error);
    archive_give_back(exchange->backend->archive, &history);
    return r;
}

static void cancel(Exchange *exchange) {
    if (desk_has(exchange->gateway->desk, view_of(exchange)->stored, NULL))
        cancel_known(exchange);
    else
        exchange_work(exchange, exchange->backend->scans, prove_known, cancel_known);
}

static void declare(Exchange *exchange) {
    json_auto_t *json = exchange_json(exchange, 400);
    if (!json)
        return;
    json_int_t count;
    int sent;
    Job names = {.batch = view_of(exchange)->stored, .argv = {(const char *[]){"true"}, 1}};
    Error error;
    if (json_unpack(json, "{ss sI sb !}", "first_id", &names.id, "count", &count, "sent", &sent) <
            0 ||
        count < 0) {
        http_refuse(exchange->http, 400, "the body: must have first_id, count and sent");
    } else if (job_validate(&names, &error) < 0) {
        http_refuse(exchange->http, 400, "%s", error.text);
    } else {
        Client *client = exchange->backend->client;
        ManifestPart part = {names.batch, names.id, (size_t)count, sent};
        client_declare(client, &part, exchange_confirm, exchange);
    }
}

const Route batches_routes[] = {
    {"GET", "/v1/batches", list, "The batches that have a manifest, the latest first", NULL, NULL,
     "Batches"},
    {"GET", "/v1/batches/{batch}", show, "A batch's progress and summary", "by ids", NULL, "Batch"},
    {"GET", "/v1/batches/{batch}/results", stream_results, "The result of each job of a batch",
     "wait format", NULL, "[Result]"},
    {"DELETE", "/v1/batches/{batch}", cancel, "Cancel a batch's queued and running jobs"},
    {"POST", "/v1/batches/{batch}/parts", declare,
     "Say how many jobs one sender adds to a batch through /v1/stream", NULL, "Part"},
    {0},
};
