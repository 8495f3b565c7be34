/* POST /v1/batches and /v1/stream: many jobs in one request, and their results as they come. */
#include "common/avro/codec.h"
#include "common/base/text.h"
#include "producer-cli/client/batch/batch.h"
#include "producer-cli/client/input/jobs_file.h"
#include "producer-cli/gateway/api/feed.h"
#include "producer-cli/gateway/core/grants.h"

enum { STREAM_JOBS_MAX = 10000 };

typedef struct StreamItem {
    struct JobStream *stream;
    Job *job;          /* Until it is ordered. */
    Result *rejection; /* In place of it. */
    Order *order;
} StreamItem;

typedef struct JobStream {
    Exchange *exchange;
    bool is_batch; /* One batch, with a manifest, of which all is sent or nothing. */
    bool is_new;   /* The gateway made up `batch`. */
    bool wait, keep;
    const char *batch;
    const char *first_id;
    LIST(StreamItem) items;
    Feed feed;
    size_t unaccepted, open;
    bool is_declaring;
    Error failure;
} JobStream;

static void drop_items(JobStream *stream) {
    FOR_EACH (item, stream->items) {
        if (item->job)
            job_free(TAKE(item->job));
        if (item->rejection)
            result_free(TAKE(item->rejection));
        if (item->order)
            order_leave(TAKE(item->order));
    }
}

/* `error` says what is wrong with an entry that is not valid. */
static int admit_entry(JobStream *stream, JobEntry entry, IdTable *ids, Error *error) {
    const Exchange *exchange = stream->exchange;
    Job *job = entry.job;
    int r = entry.valid ? 0 : -EINVAL;
    bool added = true;
    if (r == 0 && stream->is_batch && job->batch && !text_equal(job->batch, stream->batch))
        r = error_set(error, -EINVAL, "batch: name it with ?batch=, or use /v1/stream");
    if (r == 0 && stream->is_batch && id_table_add(ids, job->id, &added) && !added)
        r = error_set(error, -EINVAL, "id: an earlier job is also '%s'", job->id);
    const char *batch = job->batch = job->batch ?: arena_text(&job->arena, stream->batch);
    exchange_warm(exchange, job);
    if (r == 0)
        r = job_admit(exchange->backend->store, exchange->backend->settings, exchange->tenant, job,
                      error);
    StreamItem *item = LIST_ADD(exchange->arena, &stream->items);
    *item = (StreamItem){stream, job};
    if (r == 0 || r == -EIO || stream->is_batch)
        return r;

    AUTO(buffer_clear) Buffer message = {0};
    utf8_append_lossy(&message, bytes_of(error->text));
    job->batch = batch;
    item->rejection = result_new(job);
    item->rejection->batch =
        tenant_batch(exchange->tenant, item->rejection->batch, &item->rejection->arena);
    result_set(item->rejection, STATUS_REJECTED,
               r == -EMSGSIZE ? "job_too_large"
               : r == -EACCES ? "not_allowed"
               : r == -ENOENT ? "blob_missing"
                              : "invalid_job",
               "%s", message.data);
    job_free(TAKE(item->job));
    return 0;
}

static int read_entries(JobStream *stream, FILE *file, IdTable *ids, Error *error) {
    AUTO(jobs_file_close) JobsFile *jobs = NULL;
    if (jobs_file_open(&jobs, file, NULL, error) < 0)
        return -EINVAL;
    JobEntry entry;
    int r;
    while ((r = jobs_file_next(jobs, &entry, error)) > 0) {
        if ((r = admit_entry(stream, entry, ids, error)) < 0)
            return error_wrap(error, r, "line %zu", entry.line);
        if (stream->items.count > STREAM_JOBS_MAX)
            return error_set(error, -EMSGSIZE, "a request holds at most %d jobs", STREAM_JOBS_MAX);
    }
    return r < 0 ? error_wrap(error, -EINVAL, "line %zu", entry.line) : 0;
}

static int read_jobs(Exchange *exchange, Error *error) {
    JobStream *stream = exchange->state;
    Buffer *body = &exchange->http->body;
    FILE *file = body->size ? fmemopen(body->data, body->size, "r") : NULL;
    IdTable ids = {0};
    int r = file ? read_entries(stream, file, &ids, error) : 0;
    id_table_clear(&ids);
    if (file)
        fclose(file);
    buffer_clear(body);
    if (r == 0 && !stream->items.count)
        r = error_set(error, -EINVAL, "the body has no jobs");
    if (r < 0)
        drop_items(stream);
    return r;
}

/* The answer begins once every job is safe, and ends when none is open. */
static void advance(JobStream *stream) {
    HttpRequest *http = stream->exchange->http;
    bool is_over = stream->failure.text[0] || (http->is_gone && stream->wait);
    if (is_over)
        drop_items(stream);
    if (stream->is_declaring || (stream->unaccepted && !is_over))
        return;
    if (is_over)
        http_refuse(http, 503, "%s", stream->failure.text);
    else if (!stream->wait)
        exchange_answer(
            stream->exchange, 202,
            json_pack("{ss sI}", "batch", stream->batch, "count", (json_int_t)stream->items.count));
    else
        (stream->open ? http_stream_more : http_stream_end)(http);
}

static void on_gone(void *context) {
    advance(((Exchange *)context)->state);
}

static void on_declared(void *context, UNUSED Result *none, const char *failure) {
    JobStream *stream = context;
    stream->is_declaring = false;
    if (failure)
        error_set(&stream->failure, 0, "%s", failure);
    advance(stream);
}

static void on_accepted(void *context) {
    StreamItem *item = context;
    JobStream *stream = item->stream;
    Exchange *exchange = stream->exchange;
    if (!stream->wait)
        item->order = NULL;
    if (--stream->unaccepted == 0 && stream->is_batch) {
        Client *client = exchange->backend->client;
        ManifestPart part = {exchange_batch(exchange, stream->batch), stream->first_id,
                             stream->items.count, true,
                             stream->is_new ? client_start(client)->start_offsets : NULL};
        stream->is_declaring = true;
        client_declare(client, &part, on_declared, stream);
    }
    advance(stream);
}

static void on_done(void *context, Result *result, UNUSED int status, const char *cause) {
    StreamItem *item = context;
    JobStream *stream = item->stream;
    item->order = NULL;
    stream->open--;
    Error error;
    if (!result || feed_result(&stream->feed, result, &error) < 0)
        error_set(&stream->failure, 0, "%s", result ? error.text : cause);
    advance(stream);
}

static void order_all(Exchange *exchange) {
    JobStream *stream = exchange->state;
    HttpRequest *http = exchange->http;
    size_t bytes = 0;
    FOR_EACH (item, stream->items)
        bytes += item->job ? item->job->arena.size : 0;
    Error error;
    /* Or its first jobs would run, and the caller would be told that none had. */
    if (desk_check_room(exchange->gateway->desk, stream->items.count, bytes, &error) < 0) {
        drop_items(stream);
        http_refuse(http, 503, "%s", error.text);
        return;
    }
    if (stream->wait && feed_begin(&stream->feed, &stream->failure) == 0)
        FOR_EACH (item, stream->items)
            if (item->rejection &&
                feed_result(&stream->feed, item->rejection, &stream->failure) < 0)
                break;
    FOR_EACH (item, stream->items) {
        if (item->rejection && !stream->wait)
            error_set(&stream->failure, 0, "job %s: %s", item->rejection->id,
                      item->rejection->run.message);
        if (item->rejection)
            result_free(TAKE(item->rejection));
    }
    if (stream->failure.text[0] && !stream->wait) { /* No answer would have told of it. */
        drop_items(stream);
        http_refuse(http, 400, "%s", stream->failure.text);
        return;
    }
    if (stream->is_batch)
        stream->first_id = arena_text(exchange->arena, stream->items.items->job->id);
    FOR_EACH (item, stream->items) {
        if (!item->job)
            continue;
        OrderTerms terms = {exchange->tenant,
                            item,
                            on_done,
                            on_accepted,
                            .is_admitted = true,
                            .may_repeat = !(stream->is_batch && stream->is_new),
                            .is_lasting = stream->keep,
                            .ends_when_accepted = !stream->wait};
        item->order = desk_order(exchange->gateway->desk, TAKE(item->job), terms);
        stream->open = ++stream->unaccepted;
    }
    http->on_gone = on_gone;
    advance(stream);
}

static void take(Exchange *exchange, bool is_batch) {
    JobStream *stream = exchange->state = arena_alloc(exchange->arena, 1, sizeof *stream);
    const char *given = exchange_query(exchange, "batch");
    AUTO(free) char *made = batch_name_new();
    *stream = (JobStream){exchange, is_batch, !given, .wait = true,
                          .batch = given ?: arena_text(exchange->arena, made)};
    if (exchange_flag(exchange, "wait", &stream->wait) &&
        exchange_flag(exchange, "keep", &stream->keep) &&
        (!stream->wait || feed_open(&stream->feed, exchange, schema_of_result(), false)))
        exchange_work(exchange, exchange->backend->errands, read_jobs, order_all);
}

static void take_batch(Exchange *exchange) {
    take(exchange, true);
}

static void take_stream(Exchange *exchange) {
    take(exchange, false);
}

const Route streams_routes[] = {
    {"POST", "/v1/batches", take_batch,
     "Check a batch's jobs, run them, and stream their results as they come",
     "batch wait keep format", "[Job]", "[Result]"},
    {"POST", "/v1/stream", take_stream,
     "The same for jobs of any batches, with no manifest. A bad job gets a rejected result",
     "batch wait keep format", "[Job]", "[Result]"},
    {0},
};
