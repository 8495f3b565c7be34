#include "producer-cli/client/records/history.h"

#include <string.h>

#include "common/avro/codec.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/redis/board.h"
#include "common/redis/session_index.h"
#include "producer-cli/client/records/local_audit.h"
#include "producer-cli/client/records/open_jobs.h"
#include "producer-cli/client/remote/call.h"

/* One pass over the records. Exactly one of the visitors is set. */
typedef struct Scan {
    History *history;
    AuditFilter filter;
    ResultVisit *visit_result;
    AuditVisit *visit_audit;
    void *context;
} Scan;

static void take_local_part(const LocalPart *part, void *context) {
    History *history = context;
    if (text_equal(part->batch, history->batch))
        manifest_add_part(&history->manifest, part->first_id, part->json);
}

int history_load_manifest(History *history, Error *error) {
    const Cluster *cluster = history->cluster;
    if (!history->batch || history->is_remote)
        return 0;
    if (!cluster)
        return local_audit_each_part(history->settings, take_local_part, history, error);
    int r =
        manifest_load(&history->manifest, cluster->reader, cluster->topics, history->batch, error);
    return r < 0 ? r : 0;
}

int history_open(History *history, const Settings *settings, bool local, const char *batch,
                 Error *error) {
    if (local)
        open_jobs_recover(settings);
    *history = (History){.settings = settings, .batch = batch};
    history->is_remote = !local && settings->url;
    int r = local || history->is_remote
                ? 0
                : cluster_open_for_scans(&history->cluster, settings, error);
    return r < 0 ? r : history_load_manifest(history, error);
}

void history_close(History *history) {
    if (history->cluster)
        cluster_free(TAKE(history->cluster));
    manifest_clear(&history->manifest);
}

/* Avro holds text as it is, so most records can be passed over without decoding them. */
static bool may_match(const Scan *scan, Bytes record) {
    const char *names[] = {scan->history->batch, scan->filter.id, scan->filter.session};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i] &&
            !(record.data && memmem(record.data, record.size, names[i], strlen(names[i]))))
            return false;
    return true;
}

static bool matches(const Scan *scan, const Result *result) {
    return (!scan->history->batch || text_equal(scan->history->batch, result->batch)) &&
           (!scan->filter.id || text_equal(scan->filter.id, result->id)) &&
           (!scan->filter.session || text_equal(scan->filter.session, result->session)) &&
           status_set_has(scan->filter.statuses, result->run.status);
}

static int offer_result(const Scan *scan, Result *result, Error *error) {
    bool wanted = scan->visit_result && matches(scan, result);
    return wanted ? scan->visit_result(result, scan->context, error) : 0;
}

static int offer_audit(const Scan *scan, Audit *audit, Error *error) {
    if (!scan->visit_audit)
        return offer_result(scan, audit->result, error);
    return matches(scan, audit->result) ? scan->visit_audit(audit, scan->context, error) : 0;
}

static int take_local(const Schema *writer, Bytes record, void *context, Error *error) {
    if (!may_match(context, record))
        return 0;
    AUTO(audit_free) Audit *audit = NULL;
    int r = audit_decode(writer, record, &audit, error);
    return r < 0 ? error_wrap(error, r, "the audit file is damaged")
                 : offer_audit(context, audit, error);
}

static int take_message(const Scan *scan, const rd_kafka_message_t *message, Error *error) {
    Bytes value = message_value(message);
    if (!message_header_is(message, HEADER_TYPE, scan->visit_audit ? "audit" : "result") ||
        (scan->filter.id && !bytes_equal(message_key(message), bytes_of(scan->filter.id))) ||
        !may_match(scan, value))
        return 0;
    Wire *wire = scan->history->cluster->wire;
    AUTO(audit_free) Audit *audit = NULL;
    AUTO(result_free) Result *result = NULL;
    int r = scan->visit_audit ? wire_decode_audit(wire, value, WIRE_WAIT, &audit, error)
                              : wire_decode_result(wire, value, WIRE_WAIT, &result, error);
    if (r == -EAGAIN)
        return r;
    if (r < 0) {
        say("passed over %s, partition %d, offset %lld: %s", rd_kafka_topic_name(message->rkt),
            message->partition, (long long)message->offset, error->text);
        return 0;
    }
    return scan->visit_audit ? offer_audit(scan, audit, error) : offer_result(scan, result, error);
}

static int take_indexed(const rd_kafka_message_t *message, void *scan, Error *error) {
    return take_message(scan, message, error);
}

static int take_remote_result(const Schema *writer, Bytes record, void *context, Error *error) {
    AUTO(result_free) Result *result = NULL;
    int r = result_decode(writer, record, &result, error);
    return r < 0 ? r : offer_result(context, result, error);
}

static int scan_gateway(Scan *scan, Error *error) {
    const History *history = scan->history;
    AUTO(arena_clear) Arena arena = {0};
    AUTO(buffer_clear) Buffer path = {0};
    if (scan->visit_result && history->batch) {
        buffer_printf(&path, "/v1/batches/%s/results?format=avro&wait=%d",
                      remote_escape(&arena, history->batch), history->waits);
        return remote_each(history->settings, path.data, take_remote_result, scan, error);
    }
    const Pair filters[] = {
        {"batch", history->batch}, {"id", scan->filter.id}, {"session", scan->filter.session}};
    buffer_printf(&path, "/v1/audit?format=avro");
    for (size_t i = 0; i < COUNT_OF(filters); i++)
        if (filters[i].value)
            buffer_printf(&path, "&%s=%s", filters[i].name,
                          remote_escape(&arena, filters[i].value));
    return remote_each(history->settings, path.data, take_local, scan, error);
}

static int run_scan(Scan *scan, Error *error) {
    Cluster *cluster = scan->history->cluster;
    if (scan->history->is_remote)
        return scan_gateway(scan, error);
    if (!cluster)
        return local_audit_read(scan->history->settings, take_local, scan, error);
    const char *topic = scan->visit_audit ? cluster->topics->audit : cluster->topics->results;
    SessionIndex index = {cluster->redis, cluster->reader, cluster->settings->topic_prefix, topic};
    if (scan->filter.session && !scan->history->manifest.start_offsets)
        return session_index_each(&index, scan->filter.session, take_indexed, scan, error);
    int r = manifest_start_reader(&scan->history->manifest, cluster->reader, topic, error);
    const rd_kafka_message_t *message;
    while (r == 0 && (r = reader_scan(cluster->reader, &message, error)) > 0)
        if ((r = take_message(scan, message, error)) < 0)
            break;
    return r;
}

int history_each_result(History *history, ResultVisit *visit, void *context, Error *error) {
    return run_scan(&(Scan){history, .visit_result = visit, .context = context}, error);
}

int history_follow(History *history, int timeout_ms, ResultVisit *visit, void *context,
                   Error *error) {
    const rd_kafka_message_t *message;
    int r = reader_next(history->cluster->reader, timeout_ms, &message, error);
    Scan scan = {history, .visit_result = visit, .context = context};
    return r <= 0 ? r : take_message(&scan, message, error);
}

int history_each_audit(History *history, AuditFilter filter, AuditVisit *visit, void *context,
                       Error *error) {
    return run_scan(&(Scan){history, filter, .visit_audit = visit, .context = context}, error);
}

static bool is_repeat(const Audit *audit) {
    return audit->result->duplicate || text_equal(audit->result->run.reason, "id_conflict");
}

static int keep_latest(Audit *audit, void *context, UNUSED Error *error) {
    Audit **best = context;
    if (*best && (is_repeat(audit) != is_repeat(*best)
                      ? is_repeat(audit)
                      : audit->finished_ms.value < (*best)->finished_ms.value))
        return 0;
    /* Swapping keeps this record, and leaves the scan the old one to free. */
    if (!*best)
        *best = xcalloc(1, sizeof **best);
    Audit previous = **best;
    **best = *audit;
    *audit = previous;
    return 0;
}

/* Redis is only a hint. Whatever goes wrong here, the scan that follows has the answer. */
static void look_in_index(Scan *scan) {
    Cluster *cluster = scan->history->cluster;
    AUTO(arena_clear) Arena arena = {0};
    Error ignored;
    Source at;
    const rd_kafka_message_t *message;
    if (board_find_audit(cluster->redis, cluster->settings->topic_prefix, scan->history->batch,
                         scan->filter.id, &arena, &at, &ignored) > 0 &&
        reader_start_partition(cluster->reader, at.topic, (int32_t)at.partition, at.offset,
                               &ignored) == 0 &&
        reader_scan(cluster->reader, &message, &ignored) > 0 && message->offset == at.offset)
        take_message(scan, message, &ignored);
}

Audit *history_look_up(History *history, const char *id) {
    AUTO(audit_free) Audit *best = NULL;
    look_in_index(
        &(Scan){history, {.id = id}, .visit_audit = keep_latest, .context = (void *)&best});
    return TAKE(best);
}

int history_search(History *history, const char *id, Audit **out, Error *error) {
    AUTO(audit_free) Audit *best = NULL;
    int r = history_load_manifest(history, error);
    if (r == 0)
        r = history_each_audit(history, (AuditFilter){id}, keep_latest, (void *)&best, error);
    *out = r < 0 ? NULL : TAKE(best);
    return r;
}

int history_find_audit(const Settings *settings, bool local, const char *batch, const char *id,
                       Audit **out, Error *error) {
    AUTO(history_close) History history = {0};
    int r = history_open(&history, settings, local, NULL, error);
    if (r < 0)
        return r;
    history.batch = batch;
    AUTO(audit_free) Audit *best = history.cluster ? history_look_up(&history, id) : NULL;
    if (best && is_repeat(best))
        audit_free(TAKE(best));
    if (!best && (r = history_search(&history, id, &best, error)) < 0)
        return r;
    if (!best)
        return error_set(error, -ENOENT, "no audit record has the id '%s'%s%s; %s", id,
                         batch ? " in batch " : "", batch ? batch : "",
                         local ? "'mayfly log --local' lists them"
                               : "a job has one once it has ended, and a local job needs --local");
    *out = TAKE(best);
    return 0;
}
