#include "worker/fleet/work.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/kafka/names.h"
#include "common/kafka/reader.h"
#include "worker/fleet/redis/presence.h"

enum { HISTORY_MAX_ATTEMPTS = JOB_MAX_ATTEMPTS, HISTORY_MESSAGE_MAX_BYTES = 512 };

static void take_names(Work *work, const rd_kafka_message_t *message) {
    RecordNames names = record_names(message, work->job, &work->arena);
    work->name = names.record;
    work->id = names.id;
    work->batch = names.batch;
    work->session = names.session;
    if (work->job && !work->job->id)
        work->job->id = arena_text(&work->job->arena, work->id);
}

static void describe_ticket(Work *work) {
    const Job *job = work->job;
    Ticket *ticket = &work->ticket;
    ticket->valid = true;
    ticket->has_network = job->allow_hosts.count > 0;
    ticket->max_attempts = job_max_attempts(job);
    if (job->deadline_ms.set)
        ticket->deadline_ms =
            some_long(presence_steady_ms(work->fleet->presence, job->deadline_ms.value));
    work->content = job_sha256(job);
    work->token = random_id();
}

int work_new(Fleet *fleet, Place place, const rd_kafka_message_t *message, int64_t received_ms,
             Work **out, Error *error) {
    Job *job = NULL;
    int r = wire_decode_job(fleet->wire, message_value(message), received_ms, &job, error);
    if (r == -EAGAIN)
        return r;

    int64_t timestamp_ms = rd_kafka_message_timestamp(message, NULL);
    Work *work = xcalloc(1, sizeof *work);
    *work = (Work){
        .ticket = {.place = place, .offset = message->offset, .received_ms = received_ms},
        .fleet = fleet,
        .source = {fleet_topic(fleet, place.lane), place.partition, message->offset},
        .submitted_ms = {timestamp_ms >= 0, timestamp_ms},
        .job = job,
        .job_is_partial = r < 0,
        .flaw_reason = r == -EMSGSIZE ? "job_too_large" : "undecodable",
    };
    work->ticket.bytes = job ? job->arena.size : 0;
    take_names(work, message);
    if (r >= 0) {
        r = job_validate(job, error);
        work->flaw_reason = "invalid_job";
    }
    if (r < 0)
        work->flaw = arena_text(&work->arena, error->text);
    else
        describe_ticket(work);
    *out = work;
    return 0;
}

void work_free(Work *work) {
    if (work->run)
        run_free(work->run);
    if (work->job)
        job_free(work->job);
    json_decref(work->history);
    buffer_clear(&work->verdict);
    arena_clear(&work->records);
    arena_clear(&work->arena);
    free(work);
}

/* The history. */

static json_t *attempt_to_json(const Work *work, const char *reason, const char *message) {
    Bytes text = bytes_of(message ? message : "");
    text.size = text.size < HISTORY_MESSAGE_MAX_BYTES ? text.size : HISTORY_MESSAGE_MAX_BYTES;
    return json_pack("{si ss sI ss? ss%}", "attempt", work->attempt, "worker", work->fleet->name,
                     "started_ms", (json_int_t)work->started_ms, "reason", reason, "message",
                     text.data, utf8_valid_prefix(text));
}

void work_remember_attempt(Work *work, const char *reason, const char *message) {
    if (!work->history)
        work->history = json_array();
    if (json_array_size(work->history) >= HISTORY_MAX_ATTEMPTS)
        json_array_remove(work->history, 0);
    json_array_append_new(work->history, attempt_to_json(work, reason, message));
}

Bytes work_history_text(const Work *work, Arena *arena) {
    json_auto_t *history = work->history ? json_copy(work->history) : json_array();
    if (work->attempt)
        json_array_append_new(history, attempt_to_json(work, REASON_WORKER_LOST,
                                                       "The worker died or stopped answering."));
    AUTO(free) char *text = json_dumps(history, JSON_COMPACT);
    return bytes_of(arena_text(arena, text));
}

static const char *text_field(const json_t *object, const char *name) {
    return json_string_value(json_object_get(object, name));
}

bool work_restore_history(Work *work, Bytes text) {
    json_decref(work->history);
    work->history = text.size ? json_loadb(text.data, text.size, 0, NULL) : NULL;
    for (size_t i = 0; i < json_array_size(work->history); i++)
        if (text_equal(text_field(json_array_get(work->history, i), "reason"), REASON_WORKER_LOST))
            return true;
    return false;
}

static void add_history(const Work *work, Audit *audit) {
    for (size_t i = 0; i < json_array_size(work->history); i++) {
        const json_t *entry = json_array_get(work->history, i);
        *LIST_ADD(&audit->arena, &audit->attempts) = (Attempt){
            .attempt = json_integer_value(json_object_get(entry, "attempt")),
            .worker = text_field(entry, "worker"),
            .started_ms = some_long(json_integer_value(json_object_get(entry, "started_ms"))),
            .reason = text_field(entry, "reason"),
            .message = text_field(entry, "message"),
        };
    }
}

/* The records. */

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
    if (!result->duplicate) {
        result->worker = work->fleet->name;
        result->attempt = work->ticket.attempts;
    }
    audit->submitted_ms = work->submitted_ms;
    add_history(work, audit);

    const Wire *wire = work->fleet->wire;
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
    const Topics *topics = wire_topics(work->fleet->wire);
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
