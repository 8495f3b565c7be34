#include "producer-cli/gateway/api/exchange.h"

#include <event2/event.h>
#include <strings.h>

#include "common/base/clock.h"
#include "common/base/json_exact.h"
#include "common/base/text.h"
#include "common/base/text_file.h"
#include "producer-cli/gateway/core/grants.h"

enum { LATER_MS = 100 };

const char *exchange_query(const Exchange *exchange, const char *name) {
    return pairs_find(exchange->http->query, name);
}

bool exchange_flag(Exchange *exchange, const char *name, bool *value) {
    static const char *const words[] = {"false", "true", "0", "1", "no", "yes", "off", ""};
    const char *text = exchange_query(exchange, name);
    for (size_t i = 0; text && i < COUNT_OF(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *value = i % 2;
            return true;
        }
    }
    if (text)
        http_refuse(exchange->http, 400, "%s: \"%.60s\" is neither true nor false", name, text);
    return !text;
}

const char *exchange_batch(Exchange *exchange, const char *batch) {
    return tenant_batch(exchange->tenant, batch, exchange->arena);
}

/* A file that was saved on Windows and sent as it is may begin with a byte-order mark. */
static int recode(Buffer *body, Error *error) {
    FILE *file = fmemopen(body->data, body->size, "r");
    Buffer text = {0};
    TextSource source = {0};
    int r = text_source_open(&source, file, error);
    while (r >= 0 && (r = text_source_read(&source, &text, error)) > 0) {
    }
    text_source_close(&source);
    fclose(file);
    buffer_clear(body);
    *body = text;
    return r;
}

static json_t *parse_object(Buffer *body, Error *error) {
    if (body->size && body->data[0] & 0x80 && recode(body, error) < 0)
        return NULL;
    if (!text_has_few_json_parts(buffer_bytes(body))) {
        error_set(error, 0, "has over %d parts", JSON_MAX_PARTS);
        return NULL;
    }
    json_error_t problem = {0};
    json_auto_t *json = json_exact_load(buffer_bytes(body), JSON_REJECT_DUPLICATES, &problem);
    if (json_is_object(json))
        return json_incref(json);
    if (json || !body->size)
        error_set(error, 0, "must be a JSON object");
    else
        error_set(error, 0, "is not JSON: line %d: %s", problem.line, problem.text);
    return NULL;
}

json_t *exchange_json(Exchange *exchange, int status) {
    Error error;
    json_t *json = parse_object(&exchange->http->body, &error);
    buffer_clear(&exchange->http->body);
    if (!json)
        http_refuse(exchange->http, status, "the body: %s", error.text);
    return json;
}

void exchange_answer(Exchange *exchange, int status, json_t *json) {
    AUTO(buffer_clear) Buffer text = {0};
    text_append_json(&text, json, JSON_ENCODE_ANY);
    buffer_append(&text, "\n", 1);
    json_decref(json);
    http_answer(exchange->http, status, JSON_TYPE, buffer_bytes(&text));
}

json_t *exchange_result_json(const Exchange *exchange, Result *result) {
    result->batch = tenant_own_batch(exchange->tenant, result->batch);
    return result_to_json(result);
}

static void perform_work(void *context) {
    Exchange *exchange = context;
    Error error;
    exchange->code = exchange->work(exchange, &error);
    if (exchange->code < 0)
        exchange->cause = xstrdup(error.text);
}

static void finish_work(void *context) {
    Exchange *exchange = context;
    AUTO(free) char *cause = TAKE(exchange->cause);
    if (cause) {
        json_decref(exchange->answer);
        http_refuse(exchange->http, admission_status(exchange->code), "%s", cause);
    } else if (exchange->then) {
        exchange->then(exchange);
    } else {
        exchange_answer(exchange, 200, exchange->answer);
    }
}

void exchange_work(Exchange *exchange, Pool *pool, int (*work)(Exchange *exchange, Error *error),
                   ExchangeStep *then) {
    exchange->work = work;
    exchange->then = then;
    pool_submit(pool, perform_work, finish_work, exchange);
}

static void end_unheard(Exchange *exchange) {
    http_refuse(exchange->http, STATUS_CALLER_GONE, "the caller has gone");
}

static void on_later(UNUSED int fd, UNUSED short events, void *context) {
    Exchange *exchange = context;
    (exchange->http->is_gone ? end_unheard : exchange->then)(exchange);
}

void exchange_later(Exchange *exchange, ExchangeStep *then) {
    struct timeval wait = timeval_of_ms(LATER_MS);
    exchange->then = then;
    event_base_once(exchange->backend->loop, -1, EV_TIMEOUT, on_later, exchange, &wait);
}

/* The order is NULL while a route goes on after its result, and then ends by itself. */
static void leave_order(void *context) {
    Exchange *exchange = context;
    if (!exchange->order)
        return;
    order_leave(TAKE(exchange->order));
    end_unheard(exchange);
}

void exchange_order(Exchange *exchange, Job *job, OrderTerms terms) {
    terms.tenant = exchange->tenant;
    terms.context = exchange;
    exchange->order = desk_order(exchange->gateway->desk, job, terms);
    exchange->http->on_gone = leave_order;
}

void exchange_confirm(void *context, UNUSED Result *none, const char *failure) {
    Exchange *exchange = context;
    if (failure)
        http_refuse(exchange->http, 503, "%s", failure);
    else
        http_answer(exchange->http, 204, NULL, bytes_of(""));
}

void exchange_warm(const Exchange *exchange, Job *job) {
    job->warm |= exchange->backend->warm && !job->cold && text_equal(job->language, "python");
}

typedef struct JobSearch {
    Exchange *exchange;
    JobQueries queries;
    JobsFound *then;
    bool scans;
    Error failure;
} JobSearch;

static void search_archive(void *context) {
    JobSearch *search = context;
    const Backend *backend = search->exchange->backend;
    FOR_EACH (query, search->queries) {
        if (query->state != JOB_UNKNOWN)
            continue;
        Error error;
        int r = archive_find(backend->archive, query->batch, query->id, search->scans,
                             &query->audit, &error);
        if (r < 0 || (query->audit &&
                      grants_add_all(backend->store, search->exchange->tenant, query->audit->result,
                                     query->whole ? query->audit->job : NULL, &error) < 0)) {
            search->failure = error;
            return;
        }
        query->state = (JobState)r;
        /* An order that is open may be only a repeat of a job that has its verdict. */
        if (query->is_open &&
            !(query->audit && status_is_verdict(query->audit->result->run.status))) {
            if (query->audit)
                audit_free(TAKE(query->audit));
            query->state = JOB_PENDING;
        }
        if (query->whole && !search->scans && query->audit && query->audit->result->duplicate) {
            audit_free(TAKE(query->audit));
            query->state = JOB_UNKNOWN;
        }
    }
}

static bool has_unknown(const JobSearch *search) {
    FOR_EACH (query, search->queries)
        if (query->state == JOB_UNKNOWN)
            return true;
    return false;
}

static void finish_search(void *context) {
    JobSearch *search = context;
    Exchange *exchange = search->exchange;
    if (has_unknown(search) && !search->failure.text[0] && !search->scans &&
        !exchange->backend->local && !exchange->http->is_gone) {
        search->scans = true;
        pool_submit(exchange->backend->scans, search_archive, finish_search, search);
        return;
    }
    if (search->failure.text[0])
        http_refuse(exchange->http, 503, "%s", search->failure.text);
    else
        search->then(exchange, search->queries);
    FOR_EACH (query, search->queries)
        if (query->audit)
            audit_free(query->audit);
    free(search->queries.items);
    free(search);
}

void exchange_find(Exchange *exchange, JobQueries queries, JobsFound *then) {
    const Desk *desk = exchange->gateway->desk;
    JobSearch *search = xcalloc(1, sizeof *search);
    *search =
        (JobSearch){exchange, {xcalloc(queries.count, sizeof(JobQuery)), queries.count}, then};
    for (size_t i = 0; i < queries.count; i++) {
        JobQuery *query = &search->queries.items[i];
        *query = queries.items[i];
        query->audit = query->whole ? NULL : desk_recall(desk, query->batch, query->id);
        query->is_open = desk_has(desk, query->batch, query->id);
        query->state = query->audit                      ? JOB_ENDED
                       : query->is_open && !query->whole ? JOB_PENDING
                                                         : JOB_UNKNOWN;
    }
    if (has_unknown(search))
        pool_submit(exchange->backend->errands, search_archive, finish_search, search);
    else
        finish_search(search);
}
