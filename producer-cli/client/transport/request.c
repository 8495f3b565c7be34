#include "producer-cli/client/transport/request.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "producer-cli/client/batch/id_table.h"

static bool wants_results(const ClientRequest *request) {
    return request->kind == REQUEST_RUN || request->kind == REQUEST_FOLLOW;
}

static RequestBucket *bucket_of(RequestTable *table, const char *batch, const char *id) {
    return &table->buckets[(id_mark_of(batch) + (id ? id_mark_of(id) : 0)) % REQUEST_BUCKETS];
}

void requests_init(RequestTable *table) {
    STAILQ_INIT(&table->queue);
    for (size_t i = 0; i < REQUEST_BUCKETS; i++)
        TAILQ_INIT(&table->buckets[i]);
}

ClientRequest *requests_add(RequestTable *table, ClientRequest wanted, const char *batch,
                            const char *id) {
    ClientRequest *request = xcalloc(1, sizeof *request);
    *request = wanted;
    request->batch = xstrdup(batch);
    request->id = id ? xstrdup(id) : NULL;
    if (request->job) {
        request->timeout_ms = request->job->limits.timeout_ms;
        request->size = request->job->arena.size;
    }
    if (wants_results(request)) {
        TAILQ_INSERT_TAIL(bucket_of(table, batch, id), request, in_bucket);
        table->waiting++;
    }
    if (request->kind != REQUEST_FOLLOW) {
        STAILQ_INSERT_TAIL(&table->queue, request, in_queue);
        table->unsent++;
        table->unsent_bytes += request->size;
    }
    return request;
}

void requests_answer(RequestTable *table, ClientRequest *request, Result *result,
                     const char *failure) {
    if (wants_results(request)) {
        TAILQ_REMOVE(bucket_of(table, request->batch, request->id), request, in_bucket);
        table->waiting--;
    }
    if (request->reply)
        request->reply(request->context, result, failure);
    else if (result)
        result_free(result);
    if (request->job)
        job_free(request->job);
    json_decref(request->part);
    free(request->batch);
    free(request->id);
    free(request->failure);
    free(request);
}

void requests_sent(RequestTable *table, RequestQueue *taken) {
    for (ClientRequest *request; (request = STAILQ_FIRST(taken));) {
        STAILQ_REMOVE_HEAD(taken, in_queue);
        table->unsent--;
        table->unsent_bytes -= request->size;
        request->sent_ms = clock_steady_ms();
        if (request->kind != REQUEST_RUN || request->failure) {
            requests_answer(table, request, NULL, request->failure);
            continue;
        }
        job_free(TAKE(request->job));
        if (request->reply && request->on_sent)
            request->on_sent(request->context);
    }
}

static void discard(RequestTable *table, ClientRequest *request, UNUSED const void *context) {
    request->reply = NULL;
    requests_answer(table, request, NULL, NULL);
}

void requests_clear(RequestTable *table) {
    ClientRequest *request;
    STAILQ_FOREACH(request, &table->queue, in_queue)
    request->reply = NULL;
    requests_sent(table, &table->queue);
    requests_each(table, discard, NULL);
}

ClientRequest *requests_find(RequestTable *table, const char *batch, const char *id,
                             ClientRequest *after) {
    ClientRequest *request =
        after ? TAILQ_NEXT(after, in_bucket) : TAILQ_FIRST(bucket_of(table, batch, id));
    while (request && !(text_equal(request->batch, batch) &&
                        (id ? text_equal(request->id, id) : !request->id)))
        request = TAILQ_NEXT(request, in_bucket);
    return request;
}

/* Two records may have one id, and each gets a result of its own. */
static bool is_answered_by(const ClientRequest *request, const Result *result) {
    return request->sent_ms &&
           (!request->topic || (text_equal(request->topic, result->source.topic) &&
                                request->position.partition == result->source.partition &&
                                request->position.offset == result->source.offset));
}

void requests_deliver(RequestTable *table, Result *result) {
    ClientRequest *request = NULL;
    while (result->id && (request = requests_find(table, result->batch, result->id, request))) {
        if (is_answered_by(request, result)) {
            requests_answer(table, request, result, NULL);
            return;
        }
    }
    if ((request = requests_find(table, result->batch, NULL, NULL)))
        request->reply(request->context, result, NULL);
    else
        result_free(result);
}

void requests_each(RequestTable *table, RequestVisit *visit, const void *context) {
    for (size_t i = 0; i < REQUEST_BUCKETS; i++) {
        for (ClientRequest *request = TAILQ_FIRST(&table->buckets[i]), *next; request;
             request = next) {
            next = TAILQ_NEXT(request, in_bucket);
            if (request->sent_ms || request->kind == REQUEST_FOLLOW)
                visit(table, request, context);
        }
    }
}

void requests_fail(RequestTable *table, ClientRequest *request, const void *cause) {
    if (request->kind == REQUEST_FOLLOW)
        request->reply(request->context, NULL, cause);
    else
        requests_answer(table, request, NULL, cause);
}
