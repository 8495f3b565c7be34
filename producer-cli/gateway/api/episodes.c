/* /v1/episodes: opening and calling them; and following a job's output. */
#include <string.h>

#include "common/base/digest.h"
#include "common/base/io.h"
#include "common/base/text.h"

#include "producer-cli/client/batch/spool.h"
#include "producer-cli/client/calls/dialer.h"
#include "producer-cli/client/calls/running.h"
#include "producer-cli/gateway/api/exchange.h"
#include "producer-cli/gateway/core/grants.h"

enum { KEY_MAX_BYTES = 100 };

#define STREAM_MAX_BYTES GIB /* It is spooled to a file. */

typedef struct EpisodeVisit {
    const char *id, *batch; /* Of one that is being opened. The batch as it is stored. */
    Dialed *dialed;
    json_t *message; /* Until it is dialed; later, the last that came. */
    bool is_stream;
    bool wants_lines; /* Even for a refusal, as Mayfly's own clients do. */
    int stream_fd;
    int64_t streamed_bytes;
} EpisodeVisit;

static EpisodeVisit *visit_new(Exchange *exchange) {
    Backend *backend = exchange->backend;
    if (!backend->dialer)
        backend->dialer = dialer_new(backend->settings, backend->local, backend->loop);
    EpisodeVisit *visit = exchange->state = arena_alloc(exchange->arena, 1, sizeof *visit);
    visit->stream_fd = -1;
    return visit;
}

/* A tenant's addresses all start with its name, so it can spell no other's. */
static json_t *message_to(Exchange *exchange, const char *name, json_t *call) {
    const char *tenant = exchange->tenant ? exchange->tenant->name : NULL;
    const char *address = address_of(tenant, name, exchange->arena);
    return json_pack("{ss ss* so}", "to", address, "tenant", tenant, "call", call);
}

static int status_of(const json_t *reply) {
    const char *reason = reply_text(reply, "reason");
    if (text_equal(reason, "unknown_episode"))
        return 404;
    if (text_starts_with(reason, "episode_"))
        return 410;
    Status status = reply_status(reply);
    return status == STATUS_REJECTED ? 400 : status == STATUS_ERROR ? 503 : 200;
}

static void answer_with(Exchange *exchange, int status, json_t *reply) {
    if (status >= 400)
        json_object_set(reply, "error", json_object_get(reply, "message"));
    exchange_answer(exchange, status, reply);
}

/* Opening. */

static void on_ready(void *context, json_t *message) {
    Exchange *exchange = context;
    const EpisodeVisit *visit = exchange->state;
    json_t *reply = json_incref(json_object_get(message, "reply"));
    int status = status_of(reply);
    order_leave(exchange->order);
    if (status != 200)
        desk_cancel(exchange->gateway->desk, visit->batch, visit->id, NULL, NULL);
    json_object_set_new(reply, "id", json_string(visit->id));
    json_object_set_new(reply, "batch",
                        json_string(tenant_own_batch(exchange->tenant, visit->batch)));
    answer_with(exchange, status, reply);
}

static void on_not_opened(void *context, Result *result, int status, const char *cause) {
    Exchange *exchange = context;
    dialed_drop(((EpisodeVisit *)exchange->state)->dialed);
    if (result)
        answer_with(exchange, result->run.status == STATUS_ERROR ? 503 : 400,
                    call_reply_of(&result->run));
    else
        http_refuse(exchange->http, status, "%s", cause);
}

static void on_opener_gone(void *context) {
    Exchange *exchange = context;
    const EpisodeVisit *visit = exchange->state;
    dialed_drop(visit->dialed);
    order_leave(exchange->order);
    desk_cancel(exchange->gateway->desk, visit->batch, visit->id, NULL, NULL);
    http_answer(exchange->http, STATUS_CALLER_GONE, NULL, bytes_of(""));
}

static void open_episode(Exchange *exchange) {
    json_auto_t *json = exchange_json(exchange, 400);
    Job *job;
    Error error;
    if (!json)
        return;
    if (job_from_json(json, &job, &error) < 0) {
        http_refuse(exchange->http, 400, "%s", error.text);
        return;
    }
    job->episode = job->episode ?: arena_alloc(&job->arena, 1, sizeof *job->episode);
    OrderTerms terms = {.done = on_not_opened,
                        .may_repeat = job->id != NULL,
                        .is_lasting = true,
                        .is_polled = true};
    job->id = job->id ?: arena_printf(&job->arena, "%.20s", random_id().hex);
    job->batch = job->batch ?: arena_printf(&job->arena, "%.20s", random_id().hex);
    if (!json_is_string(json_object_get(json, "lane")))
        job->lane = LANE_INTERACTIVE;
    EpisodeVisit *visit = visit_new(exchange);
    visit->id = arena_text(exchange->arena, job->id);
    visit->batch = arena_text(exchange->arena, exchange_batch(exchange, job->batch));
    json_t *knock = message_to(exchange, visit->id, json_pack("{ss}", "kind", "ready"));
    json_object_set_new(knock, "batch", json_string(visit->batch));
    visit->dialed =
        dialer_call(exchange->backend->dialer, knock, DIAL_UNTIL_OPEN, on_ready, exchange);
    exchange_order(exchange, job, terms);
    exchange->http->on_gone = on_opener_gone;
}

/* Calling. */

static void write_line(Exchange *exchange, json_t *message) {
    EpisodeVisit *visit = exchange->state;
    Error error;
    if (visit->streamed_bytes == 0 && (visit->stream_fd = temporary_file(&error)) >= 0)
        http_stream_from(exchange->http, "application/x-ndjson", dup(visit->stream_fd));
    AUTO(buffer_clear) Buffer line = {0};
    json_object_del(message, "key");
    text_append_json(&line, message, JSON_COMPACT);
    buffer_append(&line, "\n", 1);
    bool has_room = visit->streamed_bytes < STREAM_MAX_BYTES || json_object_get(message, "reply");
    visit->streamed_bytes += (int64_t)line.size;
    if (visit->stream_fd < 0 || !has_room)
        return;
    if (fd_write_all(visit->stream_fd, buffer_bytes(&line)) < 0)
        fd_close(&visit->stream_fd);
    else
        http_stream_more(exchange->http);
}

static void finish(Exchange *exchange) {
    EpisodeVisit *visit = exchange->state;
    json_auto_t *message = TAKE(visit->message);
    json_t *reply = json_object_get(message, "reply");
    int status = status_of(reply);
    if (visit->streamed_bytes == 0 && !visit->wants_lines && (!visit->is_stream || status != 200)) {
        answer_with(exchange, status, json_incref(reply));
        return;
    }
    write_line(exchange, message);
    AUTO(close) int fd = visit->stream_fd;
    if (fd < 0)
        http_refuse(exchange->http, 503, "the gateway cannot hold the call's output");
    else
        http_stream_end(exchange->http);
}

static const char *blob_in(const json_t *object) {
    return json_string_value(json_object_get(json_object_get(object, "data"), "blob")
                                 ?: json_object_get(object, "digest"));
}

static const char *blob_of_visit(const Exchange *exchange, const char *part) {
    return blob_in(json_object_get(((EpisodeVisit *)exchange->state)->message, part));
}

static int drop_message_if(Exchange *exchange, int code) {
    if (code < 0)
        json_decref(TAKE(((EpisodeVisit *)exchange->state)->message));
    return code;
}

static int grant_reply(Exchange *exchange, Error *error) {
    const json_t *reply = json_object_get(((EpisodeVisit *)exchange->state)->message, "reply");
    GrantStep *add = json_object_get(reply, "digest") ? grant_add_image : grant_add;
    return drop_message_if(exchange,
                           add(exchange->backend->store, exchange->tenant, blob_in(reply), error));
}

static int check_grant(Exchange *exchange, Error *error) {
    return drop_message_if(exchange, grant_check(exchange->backend->store, exchange->tenant,
                                                 blob_of_visit(exchange, "call"), error));
}

static void on_message(void *context, json_t *message) {
    Exchange *exchange = context;
    EpisodeVisit *visit = exchange->state;
    if (!json_object_get(message, "reply")) {
        write_line(exchange, message);
        return;
    }
    exchange->http->on_gone = NULL;
    visit->message = json_incref(message);
    if (exchange->tenant && blob_of_visit(exchange, "reply"))
        exchange_work(exchange, exchange->backend->errands, grant_reply, finish);
    else
        finish(exchange);
}

/* A caller who gave a key may come back with it. */
static void on_caller_gone(void *context) {
    Exchange *exchange = context;
    EpisodeVisit *visit = exchange->state;
    if (!exchange_query(exchange, "key"))
        dialed_cancel(visit->dialed);
    dialed_drop(visit->dialed);
    fd_close(&visit->stream_fd);
    http_refuse(exchange->http, STATUS_CALLER_GONE, "the caller has gone");
}

static void dial(Exchange *exchange) {
    EpisodeVisit *visit = exchange->state;
    visit->dialed = dialer_call(exchange->backend->dialer, TAKE(visit->message), DIAL_ONCE,
                                on_message, exchange);
    exchange->http->on_gone = on_caller_gone;
}

/* Replies are matched by key alone, so a caller's key must stand for one episode's call. */
static json_t *scoped_key(const json_t *message, const char *key) {
    AUTO(free) char *name = job_name(reply_text(message, "to"), key);
    return json_string(sha256_of(bytes_of(name)).hex);
}

static void send_message(Exchange *exchange, const char *name, json_t *call) {
    const char *key = exchange_query(exchange, "key"), *batch = exchange_query(exchange, "batch");
    EpisodeVisit *visit = visit_new(exchange);
    if (!exchange_flag(exchange, "lines", &visit->wants_lines)) {
        json_decref(call);
        return;
    }
    visit->is_stream = json_is_true(json_object_get(call, "stream")) ||
                       text_equal(reply_text(call, "kind"), "tail");
    json_t *message = visit->message = message_to(exchange, name, call);
    if (!message || (key && (!*key || strlen(key) > KEY_MAX_BYTES))) {
        json_decref(message);
        http_refuse(exchange->http, 400, "an id or a key is UTF-8, and a key has 1 to %d bytes",
                    KEY_MAX_BYTES);
        return;
    }
    if (key)
        json_object_set_new(message, "key", scoped_key(message, key));
    if (json_is_string(json_object_get(call, "target")))
        json_object_set_new(call, "target", scoped_key(message, reply_text(call, "target")));
    if (batch)
        json_object_set_new(message, "batch", json_string(exchange_batch(exchange, batch)));
    if (exchange->tenant && blob_of_visit(exchange, "call"))
        exchange_work(exchange, exchange->backend->errands, check_grant, dial);
    else
        dial(exchange);
}

static void call(Exchange *exchange) {
    json_t *json = exchange_json(exchange, 400);
    if (json)
        send_message(exchange, exchange->captures.items[0], json);
}

static void close_episode(Exchange *exchange) {
    send_message(exchange, exchange->captures.items[0], json_pack("{ss}", "kind", "close"));
}

static void follow(Exchange *exchange) {
    const char *name =
        arena_printf(exchange->arena, "%s/%s", exchange_query(exchange, "batch") ?: DEFAULT_BATCH,
                     exchange->captures.items[0]);
    send_message(exchange, name, json_pack("{ss}", "kind", "tail"));
}

/* Listing. */

static int find_running(Exchange *exchange, Error *error) {
    const Backend *backend = exchange->backend;
    json_auto_t *all = NULL;
    if (running_list(backend->settings, backend->local, &all, error) < 0)
        return -EIO;
    json_t *own = json_array();
    size_t i;
    json_t *job;
    json_array_foreach (all, i, job) {
        const char *batch = tenant_own_batch(exchange->tenant, reply_text(job, "batch"));
        if (batch && json_object_set_new(job, "batch", json_string(batch)) == 0)
            json_array_append(own, job);
    }
    exchange->answer = json_pack("{so}", "running", own);
    return 0;
}

static void list(Exchange *exchange) {
    exchange_work(exchange, exchange->backend->errands, find_running, NULL);
}

const Route episodes_routes[] = {
    {"POST", "/v1/episodes", open_episode, "Open an episode", NULL, "Job", "Reply"},
    {"POST", "/v1/episodes/{id}/calls", call, "Call an episode", "key batch lines", "Call",
     "Reply"},
    {"DELETE", "/v1/episodes/{id}", close_episode, "Close an episode", NULL, NULL, "Reply"},
    {"GET", "/v1/jobs/{id}/output", follow, "Follow a job that streams", "batch", NULL, "[Output]"},
    {"GET", "/v1/running", list, "The open episodes and the running jobs", NULL, NULL, "Running"},
    {0},
};
