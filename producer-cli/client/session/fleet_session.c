/* A session with a fleet. It joins no consumer group, and reads results only from its own start. */
#include "common/base/clock.h"
#include "common/kafka/fit.h"
#include "producer-cli/client/batch/id_table.h"
#include "producer-cli/client/cluster/manifest.h"
#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/client/session/backend.h"

enum { QUEUED_RECORDS_MAX = 20000, FLUSH_STEP_MS = 100 };

typedef struct FleetSession {
    Session base;
    Cluster *cluster;
    Manifest start;    /* Where the topics ended before our jobs were sent. */
    Manifest manifest; /* Of the batch that has begun. */
    IdTable batches;   /* The names whose results are ours. */
    bool reading;
    bool resumes;
} FleetSession;

static bool fleet_has_room(Session *session) {
    return rd_kafka_outq_len(((FleetSession *)session)->cluster->client) < QUEUED_RECORDS_MAX;
}

static int fleet_fit(Session *session, Job *job, Error *error) {
    Cluster *cluster = ((FleetSession *)session)->cluster;
    int r = job_fit(cluster->wire, cluster->producer, job, error);
    return r < 0 ? error_wrap(error, r, "job %s", job->id) : 0;
}

static int fleet_send(Session *session, const Job *job, Error *error) {
    FleetSession *fleet = (FleetSession *)session;
    id_table_add(&fleet->batches, job->batch, NULL);
    watch_reset(&fleet->base.watch);
    AUTO(arena_clear) Arena arena = {0};
    Record record;
    int r = wire_encode_job(fleet->cluster->wire, job, &arena, &record, error);
    return r < 0 ? r : producer_send(fleet->cluster->producer, &record, error);
}

/* Returns 1 and a result if the record is one that the caller waits for. */
static int take_record(FleetSession *fleet, const rd_kafka_message_t *message, Result **out,
                       Error *error) {
    if (!message_header_is(message, HEADER_TYPE, "result"))
        return 0;
    AUTO(arena_clear) Arena arena = {0};
    if (!id_table_find(&fleet->batches,
                       arena_bytes(&arena, message_header(message, HEADER_BATCH)).data))
        return 0;
    AUTO(result_free) Result *result = NULL;
    int r =
        wire_decode_result(fleet->cluster->wire, message_value(message), WIRE_WAIT, &result, error);
    if (r < 0)
        return error_wrap(error, r, "cannot read a result");
    /* An earlier record's result is not ours, but whoever resumes a batch wants its verdicts. */
    if (manifest_starts_after(&fleet->start, result->source) &&
        !(fleet->resumes && status_is_verdict(result->run.status)))
        return 0;
    watch_reset(&fleet->base.watch);
    *out = TAKE(result);
    return 1;
}

static int fleet_receive(Session *session, int timeout_ms, Result **out, Error *error) {
    FleetSession *fleet = (FleetSession *)session;
    Cluster *cluster = fleet->cluster;
    int r = producer_flush(cluster->producer, 0, error);
    if (r < 0 && r != -EINPROGRESS)
        return r;
    if (!fleet->reading && (r = manifest_start_reader(&fleet->start, cluster->reader,
                                                      cluster->topics->results, error)) < 0)
        return r;
    fleet->reading = true;

    int64_t end_ms = clock_steady_ms() + timeout_ms;
    const rd_kafka_message_t *message;
    for (int64_t left_ms = timeout_ms; left_ms >= 0; left_ms = end_ms - clock_steady_ms()) {
        if ((r = reader_next(cluster->reader, (int)left_ms, &message, error)) > 0)
            r = take_record(fleet, message, out, error);
        else if (r == 0)
            break;
        if (r != 0)
            return r;
    }
    watch_check(&fleet->base.watch, cluster);
    return 0;
}

/* A cancellation covers only the records that Kafka already has. */
static int fleet_cancel(Session *session, const char *batch, const char *id, Error *error) {
    Cluster *cluster = ((FleetSession *)session)->cluster;
    int r = producer_flush(cluster->producer, KAFKA_TIMEOUT_MS, error);
    if (r == -EINPROGRESS)
        return error_set(error, r, "Kafka does not answer");
    return r < 0 ? r : cluster_cancel(cluster, batch, id, error);
}

static int fleet_begin_batch(Session *session, const Batch *batch, Error *error) {
    FleetSession *fleet = (FleetSession *)session;
    Manifest *manifest = &fleet->manifest;
    int r = fleet->reading ? manifest_start_now(&fleet->start, fleet->cluster, error) : 0;
    if (r < 0)
        return r;
    fleet->reading = false;
    int has_past = batch->is_new ? 0 : manifest_load(manifest, fleet->cluster, batch->name, error);
    if (has_past < 0)
        return has_past;
    if (!has_past) {
        manifest_clear(manifest);
        manifest->start_offsets = json_incref(fleet->start.start_offsets);
    }
    if (manifest->count < batch->ids.count)
        manifest->count = batch->ids.count;
    manifest->complete = false;
    id_table_add(&fleet->batches, batch->name, NULL);
    fleet->resumes = has_past && batch->ids.count;
    r = manifest_send(manifest, fleet->cluster, batch->name, error);
    return r < 0 ? r : has_past;
}

static int flush(FleetSession *fleet, Error *error) {
    int r;
    while ((r = producer_flush(fleet->cluster->producer, FLUSH_STEP_MS, error)) == -EINPROGRESS) {
        if (interrupt_signal())
            return error_set(error, -EINTR, "interrupted before Kafka had taken every job");
        watch_check(&fleet->base.watch, fleet->cluster);
    }
    return r;
}

static int fleet_end_batch(Session *session, const Batch *batch, Error *error) {
    FleetSession *fleet = (FleetSession *)session;
    fleet->manifest.complete = true;
    int r = flush(fleet, error);
    if (r == 0)
        r = manifest_send(&fleet->manifest, fleet->cluster, batch->name, error);
    return r < 0 ? r : flush(fleet, error);
}

static void fleet_close(Session *session) {
    FleetSession *fleet = (FleetSession *)session;
    if (fleet->cluster)
        cluster_free(fleet->cluster);
    manifest_clear(&fleet->start);
    manifest_clear(&fleet->manifest);
    id_table_clear(&fleet->batches);
    free(fleet);
}

int fleet_session_open(Session **out, const Settings *settings, Error *error) {
    FleetSession *fleet = xcalloc(1, sizeof *fleet);
    fleet->base =
        (Session){settings,    fleet_has_room,    fleet_send,      fleet_receive, fleet_cancel,
                  fleet_close, fleet_begin_batch, fleet_end_batch, fleet_fit};
    int r = cluster_open(&fleet->cluster, settings, error);
    if (r == 0)
        r = wire_announce(fleet->cluster->wire, WIRE_WRITES_JOBS, fleet->cluster->producer, error);
    if (r == 0)
        r = manifest_start_now(&fleet->start, fleet->cluster, error);
    if (r < 0) {
        fleet_close(&fleet->base);
        return r;
    }
    *out = &fleet->base;
    return 0;
}
