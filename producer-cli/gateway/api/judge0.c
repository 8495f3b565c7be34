/* Judge0's routes. Under /extra they are the same, but for the edition that /about names. */
#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "producer-cli/gateway/api/exchange.h"
#include "producer-cli/gateway/judge0/callback.h"
#include "producer-cli/gateway/judge0/report.h"
#include "producer-cli/gateway/judge0/submission.h"
#include "producer-cli/gateway/judge0/zip.h"

#define NOT_TEXT                                                                                   \
    "some attributes for this submission cannot be converted to UTF-8, use base64_encoded=true "   \
    "query parameter"

enum { BATCH_MAX = 20 };

typedef struct Judge0Call {
    Exchange *exchange;
    bool base64, wait, is_batch;
    const char *fields;
    json_t *answers; /* One for each submission. */
    size_t unanswered, accepted;
    int status; /* Of the last refusal. */
} Judge0Call;

/* It outlives its call if it has a callback. */
typedef struct Judge0Entry {
    Judge0Call *call; /* NULL once that has its answer. */
    Backend *backend;
    size_t index;
    char *token, *callback_url;
    Job *job; /* If the call waits. */
    Order *order;
} Judge0Entry;

/* NULL after refusing. */
static Judge0Call *call_new(Exchange *exchange, bool is_batch) {
    Judge0Call *call = exchange->state = arena_alloc(exchange->arena, 1, sizeof *call);
    *call = (Judge0Call){exchange, .is_batch = is_batch,
                         .fields = exchange_query(exchange, "fields") ?: JUDGE0_DEFAULT_FIELDS};
    Error error;
    if (report_check_fields(call->fields, &error) < 0) {
        http_refuse(exchange->http, 400, "%s", error.text);
        return NULL;
    }
    return exchange_flag(exchange, "base64_encoded", &call->base64) &&
                   (is_batch || exchange_flag(exchange, "wait", &call->wait))
               ? call
               : NULL;
}

/* "FIELD: cause" as {FIELD: [cause]}. */
static json_t *refusal_json(int status, const char *cause) {
    AUTO(buffer_clear) Buffer text = {0};
    utf8_append_lossy(&text, bytes_of(cause));
    char *colon = strstr(text.data, ": ");
    if (status == 503 || !colon)
        return json_pack("{ss}", "error", text.data);
    *colon = '\0';
    return json_pack("{s[s]}", text.data, colon + 2);
}

static void settle(Judge0Call *call, size_t index, int status, json_t *answer) {
    json_array_set_new(call->answers, index, answer);
    call->accepted += status == 201;
    if (status != 201)
        call->status = status == 503 ? 503 : 422;
    if (--call->unanswered > 0)
        return;
    json_auto_t *answers = call->answers;
    exchange_answer(call->exchange, call->accepted ? 201 : call->status,
                    json_incref(call->is_batch ? answers : json_array_get(answers, 0)));
}

static void entry_free(Judge0Entry *entry) {
    if (entry->job)
        job_free(entry->job);
    free(entry->token);
    free(entry->callback_url);
    free(entry);
}

static void on_accepted(void *context) {
    Judge0Entry *entry = context;
    settle(TAKE(entry->call), entry->index, 201, json_pack("{ss}", "token", entry->token));
    if (!entry->callback_url)
        entry_free(entry);
}

static void on_done(void *context, Result *result, int status, const char *cause) {
    Judge0Entry *entry = context;
    Judge0Call *call = entry->call;
    Audit end = {.job = entry->job, .result = result, .finished_ms = some_long(clock_epoch_ms())};
    if (result && entry->callback_url) {
        json_auto_t *body = report_submission(entry->token, &end, JUDGE0_DEFAULT_FIELDS, true);
        callback_send(entry->backend, entry->callback_url, body);
    }
    if (call && result)
        settle(call, entry->index, 201,
               report_submission(entry->token, &end, call->fields, call->base64)
                   ?: json_pack("{ss ss}", "token", entry->token, "error", NOT_TEXT));
    else if (call)
        settle(call, entry->index, status, refusal_json(status, cause));
    entry_free(entry);
}

static void on_gone(void *context) {
    Judge0Entry *entry = ((Exchange *)context)->state;
    order_leave(entry->order);
    settle(entry->call, 0, 503, json_object());
    entry_free(entry);
}

static void submit_one(Judge0Call *call, size_t index, json_t *json) {
    Exchange *exchange = call->exchange;
    const char *url = json_string_value(json_object_get(json, "callback_url"));
    AUTO(job_free) Job *job = NULL;
    Error error;
    if (submission_to_job(json, call->base64, &job, &error) < 0 ||
        (url && *url && callback_check(exchange->backend->settings, url, &error) < 0)) {
        settle(call, index, 422, refusal_json(422, error.text));
        return;
    }
    exchange_warm(exchange, job);
    job->lane = call->is_batch ? LANE_BATCH : LANE_INTERACTIVE;
    Judge0Entry *entry = xcalloc(1, sizeof *entry);
    *entry = (Judge0Entry){call,
                           exchange->backend,
                           index,
                           xstrdup(job->id),
                           url && *url ? xstrdup(url) : NULL,
                           call->wait ? job_copy(job) : NULL};
    OrderTerms terms = {exchange->tenant,
                        entry,
                        on_done,
                        call->wait ? NULL : on_accepted,
                        .is_lasting = !call->wait,
                        .ends_when_accepted = !call->wait && !entry->callback_url,
                        .is_polled = !call->wait};
    entry->order = desk_order(exchange->gateway->desk, TAKE(job), terms);
    if (call->wait) {
        exchange->state = entry;
        exchange->http->on_gone = on_gone;
    }
}

static void submit(Exchange *exchange, bool is_batch) {
    Judge0Call *call = call_new(exchange, is_batch);
    json_auto_t *json = call ? exchange_json(exchange, 400) : NULL;
    if (!json)
        return;
    json_auto_t *all =
        is_batch ? json_incref(json_object_get(json, "submissions")) : json_pack("[O]", json);
    size_t count = call->unanswered = json_array_size(all);
    if (count < 1 || count > BATCH_MAX) {
        http_refuse(exchange->http, 400, "submissions: must be a list of 1 to %d", BATCH_MAX);
        return;
    }
    call->answers = json_copy(all);
    for (size_t i = 0; i < count; i++)
        submit_one(call, i, json_array_get(all, i));
}

static void create(Exchange *exchange) {
    submit(exchange, false);
}

static void create_batch(Exchange *exchange) {
    submit(exchange, true);
}

static void on_found(Exchange *exchange, JobQueries found) {
    const Judge0Call *call = exchange->state;
    json_auto_t *reports = json_array();
    FOR_EACH (job, found) {
        json_t *report = job->state == JOB_UNKNOWN
                             ? json_null()
                             : report_submission(job->id, job->audit, call->fields, call->base64);
        if (json_array_append_new(reports, report) < 0) {
            http_refuse(exchange->http, 400, NOT_TEXT);
            return;
        }
    }
    if (call->is_batch)
        exchange_answer(exchange, 200, json_pack("{sO}", "submissions", reports));
    else if (found.items->state == JOB_UNKNOWN)
        http_refuse(exchange->http, 404, "there is no such submission");
    else
        exchange_answer(exchange, 200, json_incref(json_array_get(reports, 0)));
}

static void show(Exchange *exchange) {
    JobQuery query = {exchange_batch(exchange, JUDGE0_BATCH), exchange->captures.items[0]};
    if (call_new(exchange, false))
        exchange_find(exchange, (JobQueries){&query, 1}, on_found);
}

static void show_batch(Exchange *exchange) {
    char *rest = (char *)arena_text(exchange->arena, exchange_query(exchange, "tokens"));
    const char *batch = exchange_batch(exchange, JUDGE0_BATCH);
    JobQueries queries = {0};
    for (const char *token; (token = strsep(&rest, ","));)
        if (*token)
            *LIST_ADD(exchange->arena, &queries) = (JobQuery){batch, token};
    if (queries.count < 1 || queries.count > BATCH_MAX)
        http_refuse(exchange->http, 400, "tokens: must be a list of 1 to %d", BATCH_MAX);
    else if (call_new(exchange, true))
        exchange_find(exchange, queries, on_found);
}

static void refuse_listing(Exchange *exchange) {
    http_refuse(exchange->http, 403,
                "submissions cannot be listed or deleted here; see /v1/batches/" JUDGE0_BATCH
                "/results and DELETE /v1/jobs/TOKEN?batch=" JUDGE0_BATCH);
}

static json_t *language_json(const Judge0Language *language) {
    return json_pack("{si ss sb}", "id", language->id, "name", language->name, "is_archived",
                     false);
}

static void list_languages(Exchange *exchange) {
    json_t *all = json_array();
    for (const Judge0Language *language = judge0_languages; language->id; language++)
        json_array_append_new(all, language_json(language));
    exchange_answer(exchange, 200, all);
}

static void show_language(Exchange *exchange) {
    int64_t id = 0;
    integer_parse(exchange->captures.items[0], &id, NULL);
    if (judge0_language(id))
        exchange_answer(exchange, 200, language_json(judge0_language(id)));
    else
        http_refuse(exchange->http, 404, "there is no such language; see /languages");
}

static void list_statuses(Exchange *exchange) {
    exchange_answer(exchange, 200, judge0_statuses());
}

/* The SDK chooses the ids of languages by this version. */
static void show_about(Exchange *exchange) {
    bool is_extra = text_starts_with(exchange->route->path, "/extra");
    exchange_answer(exchange, 200,
                    json_pack("{ss ss}", "version", is_extra ? "1.13.1-extra" : "1.13.1",
                              "maintainer", "Mayfly " MAYFLY_VERSION));
}

static void show_config(Exchange *exchange) {
    json_t *config = submission_config();
    json_object_update_new(
        config,
        json_pack("{sb sb sb sb sb sb sb sb sb si si si si si si s[]}", "enable_additional_files",
                  1, "enable_batched_submissions", 1, "enable_command_line_arguments", 1,
                  "enable_compiler_options", 1, "enable_wait_result", 1, "enable_submission_delete",
                  0, "maintenance_mode", 0, "use_docs_as_homepage", 0, "enable_callbacks",
                  exchange->backend->settings->callback_hosts.count > 0, "callbacks_max_tries",
                  CALLBACK_TRIES, "callbacks_timeout", CALLBACK_TIMEOUT_S, "max_extract_size",
                  (int)(ZIP_MAX_BYTES / KIB), "max_queue_size", DESK_MAX_ORDERS,
                  "max_submission_batch_size", BATCH_MAX, "submission_cache_duration", 0,
                  "allowed_languages_for_compile_options"));
    exchange_answer(exchange, 200, config);
}

// clang-format off
#define ROUTES_UNDER(prefix)                                                                       \
    {"POST", prefix "/submissions", create},                                                       \
    {"POST", prefix "/submissions/batch", create_batch},                                           \
    {"GET", prefix "/submissions/batch", show_batch},                                              \
    {"GET", prefix "/submissions/{token}", show},                                                  \
    {"GET", prefix "/submissions", refuse_listing},                                                \
    {"DELETE", prefix "/submissions/{token}", refuse_listing},                                     \
    {"GET", prefix "/languages", list_languages, .is_open = true},                                 \
    {"GET", prefix "/languages/all", list_languages, .is_open = true},                             \
    {"GET", prefix "/languages/{id}", show_language, .is_open = true},                             \
    {"GET", prefix "/statuses", list_statuses, .is_open = true},                                   \
    {"GET", prefix "/about", show_about, .is_open = true},                                         \
    {"GET", prefix "/config_info", show_config, .is_open = true}
// clang-format on

const Route judge0_routes[] = {ROUTES_UNDER(""), ROUTES_UNDER("/extra"), {0}};
