#include "worker/fleet/work.h"

#include "common/kafka/names.h"
#include "common/kafka/notebook.h"
#include "common/kafka/reader.h"

static void take_names(Work *work, const rd_kafka_message_t *message) {
    Job *job = work->attempts.job;
    RecordNames names = record_names(message, job, &work->arena);
    work->name = names.record;
    work->id = names.id;
    work->batch = names.batch;
    work->session = names.session;
    if (job && !job->id)
        job->id = arena_text(&job->arena, work->id);
}

Work *work_new(Wire *wire, const AttemptSite *site, Lane lane, const rd_kafka_message_t *message,
               int64_t received_ms) {
    Job *job = NULL;
    Error error;
    int r = wire_decode_job(wire, message_value(message), received_ms, &job, &error);
    if (r == -EAGAIN)
        return NULL;

    int64_t timestamp_ms = rd_kafka_message_timestamp(message, NULL);
    Work *work = xcalloc(1, sizeof *work);
    *work = (Work){
        .attempts = {{lane, received_ms}, site, job, {timestamp_ms >= 0, timestamp_ms}},
        .entry = {{lane, message->partition}, {message->offset, timestamp_ms}},
        .wire = wire,
        .source = {topics_lane(wire_topics(wire), lane), message->partition, message->offset},
        .job_is_partial = r < 0,
        .flaw_reason = r == -EMSGSIZE ? "job_too_large" : "undecodable",
        .token = random_id(),
    };
    work->entry.bytes = job ? job->arena.size : 0;
    take_names(work, message);
    if (r >= 0) {
        r = job_validate(job, &error);
        work->flaw_reason = "invalid_job";
    }
    if (r < 0)
        work->flaw = arena_text(&work->arena, error.text);
    else
        work->content = job_sha256(job);
    return work;
}

void work_free(Work *work) {
    attempts_clear(&work->attempts);
    buffer_clear(&work->verdict);
    arena_clear(&work->records);
    arena_clear(&work->arena);
    free(work);
}

static void track_records(Work *work, Status status) {
    work->status = status;
    work->result_position = work->audit_position = (Position){-1, -1};
    work->result.position = &work->result_position;
    work->audit.position = &work->audit_position;
}

static int encode(Work *work, Audit *audit, Error *error) {
    Result *result = audit->result;
    result->id = work->id;
    result->batch = work->batch;
    result->session = work->session;
    result->source = work->source;
    attempts_sign(&work->attempts, audit);

    const Wire *wire = work->wire;
    arena_clear(&work->records);
    int r = wire_encode_result(wire, result, &work->records, &work->result, error);
    if (r >= 0)
        r = wire_encode_audit(wire, audit, &work->records, &work->audit, error);
    work->reason = arena_text(&work->records, result->run.reason);
    work->duplicate = result->duplicate;
    track_records(work, result->run.status);
    return r;
}

void work_seal(Work *work, Audit *audit) {
    Error error;
    if (encode(work, audit, &error) < 0)
        work_seal_too_large(work, error.text);
}

void work_seal_too_large(Work *work, const char *cause) {
    work_log(LEVEL_ERROR, work, "the result is replaced by an error: %s", cause);
    Result *result = result_new(NULL);
    result_set(result, STATUS_ERROR, "result_too_large",
               "The job ended as %s, but its result could not be published: %s.",
               status_name(work->status), cause);
    AUTO(audit_free) Audit *audit = audit_new(NULL, result);
    if (encode(work, audit, NULL) < 0)
        abort(); /* Every field of it is bounded. */
}

void work_adopt(Work *work, Status status, Bytes result, Bytes audit) {
    const Topics *topics = wire_topics(work->wire);
    work->result = work->audit =
        (Record){.key = bytes_of(work->id), .batch = work->batch, .session = work->session};
    work->result.topic = topics->results;
    work->result.type = "result";
    work->result.value = arena_bytes(&work->records, result);
    work->audit.topic = topics->audit;
    work->audit.type = "audit";
    work->audit.value = arena_bytes(&work->records, audit);
    track_records(work, status);
}
