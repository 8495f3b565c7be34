#include "producer-cli/gateway/api/feed.h"

#include <fcntl.h>
#include <string.h>

#include "common/avro/codec.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "producer-cli/client/batch/spool.h"

static int open_ends(int ends[2], bool is_pipe, Error *error) {
    if (is_pipe)
        return pipe2(ends, O_CLOEXEC) < 0 ? error_errno(error, "cannot make a pipe") : 0;
    ends[0] = ends[1] = temporary_file(error);
    return ends[0];
}

bool feed_open(Feed *feed, Exchange *exchange, const Schema *schema, bool for_thread) {
    const char *format = exchange_query(exchange, "format") ?: "json";
    bool is_avro = text_equal(format, "avro");
    int ends[2];
    Error error;
    if (!is_avro && !text_equal(format, "json")) {
        http_refuse(exchange->http, 400, "format: must be json or avro");
        return false;
    }
    if (open_ends(ends, for_thread, &error) < 0) {
        http_refuse(exchange->http, 503, "%s", error.text);
        return false;
    }
    *feed = (Feed){exchange->tenant, is_avro ? schema : NULL, .fd = ends[1]};
    http_stream_from(exchange->http, is_avro ? "application/avro" : "application/x-ndjson",
                     ends[0]);
    return true;
}

int feed_begin(Feed *feed, Error *error) {
    bool is_due = feed->schema && !feed->has_begun;
    feed->has_begun = true;
    return is_due ? container_start(&feed->writer, feed->fd, feed->schema, error) : 0;
}

/* Takes `json`. Without it, `record` has Avro. */
static int put(Feed *feed, json_t *json, Buffer *record, Error *error) {
    int r = feed_begin(feed, error);
    if (!json)
        return r < 0 ? r : container_write(&feed->writer, buffer_bytes(record), 1, error);
    text_append_json(record, json, 0);
    json_decref(json);
    buffer_append(record, "\n", 1);
    r = fd_write_all(feed->fd, buffer_bytes(record));
    return r < 0 ? error_set(error, r, "cannot write the answer: %s", strerror(-r)) : 0;
}

int feed_result(Feed *feed, Result *result, Error *error) {
    AUTO(buffer_clear) Buffer record = {0};
    result->batch = tenant_own_batch(feed->tenant, result->batch);
    if (feed->schema)
        result_encode(result, &record);
    return put(feed, feed->schema ? NULL : result_to_json(result), &record, error);
}

int feed_audit(Feed *feed, Audit *audit, Error *error) {
    AUTO(buffer_clear) Buffer record = {0};
    audit->result->batch = tenant_own_batch(feed->tenant, audit->result->batch);
    if (audit->job)
        audit->job->batch = audit->result->batch;
    if (feed->schema)
        audit_encode(audit, &record);
    return put(feed, feed->schema ? NULL : audit_to_json(audit), &record, error);
}

typedef struct FeedScan {
    Feed *feed;
    Exchange *exchange;
    int code;
    Error error;
} FeedScan;

static void perform(void *context) {
    FeedScan *scan = context;
    scan->code = scan->exchange->work(scan->exchange, &scan->error);
    if (scan->code >= 0)
        scan->code = feed_begin(scan->feed, &scan->error);
}

static void finish(void *context) {
    AUTO(free) FeedScan *scan = context;
    AUTO(close) int fd = scan->feed->fd;
    if (scan->code < 0)
        http_refuse(scan->exchange->http, admission_status(scan->code), "%s", scan->error.text);
    else
        http_stream_end(scan->exchange->http);
}

void feed_fill(Feed *feed, Exchange *exchange, int (*work)(Exchange *exchange, Error *error)) {
    FeedScan *scan = xcalloc(1, sizeof *scan);
    *scan = (FeedScan){feed, exchange};
    exchange->work = work;
    pool_submit(exchange->backend->scans, perform, finish, scan);
}
