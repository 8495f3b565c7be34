#include "worker/fleet/work.h"

#include <search.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/text.h"
#include "common/kafka/notebook.h"
#include "common/redis/board.h"
#include "worker/run/plan/needs.h"

#define WEIGHT_MIN 0.001
#define WEIGHT_MAX 1e6

static void take_names(Work *work, const JobLetter *letter) {
    Job *job = work->attempts.job;
    RecordNames names = letter_names(letter, job, &work->arena);
    work->name = names.record;
    work->id = names.id;
    work->batch = names.batch;
    work->session = names.session;
    if (job && !job->id)
        job->id = arena_text(&job->arena, work->id);
}

Work *work_new(WorkSite *site, const JobLetter *letter, int64_t received_ms) {
    Job *job = NULL;
    Error error;
    int r = wire_decode_job(site->wire, letter->value, received_ms, &job, &error);
    const Topics *topics = wire_topics(site->wire);
    Lane lane = text_equal(letter->topic, topics->interactive) ? LANE_INTERACTIVE : LANE_BATCH;
    int64_t timestamp_ms = letter->timestamp_ms;
    Work *work = xcalloc(1, sizeof *work);
    *work = (Work){
        .attempts = {{lane, received_ms, .unreadable = r == -EAGAIN},
                     &site->attempts,
                     job,
                     {timestamp_ms >= 0, timestamp_ms}},
        .wire = site->wire,
        .source = {topics_lane(topics, lane), letter->partition, letter->offset},
        .job_is_partial = r < 0,
        .flaw_reason = r == -EMSGSIZE ? "job_too_large" : "undecodable",
        .hub = site->hub,
    };
    take_names(work, letter);
    if (r >= 0) {
        r = job_validate(job, &error);
        work->flaw_reason = "invalid_job";
    }
    if (r < 0)
        work->flaw = arena_text(&work->arena, r == -EAGAIN ? "its schema is unknown" : error.text);
    return work;
}

/* The tree holds pointers to names, so that a name alone can be looked up. */
static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

Work *work_find(const WorkSite *site, const char *name) {
    char **found = (char **)tfind((const void *)&name, &site->own_works, compare_names);
    return found ? (Work *)(*found - offsetof(Work, name)) : NULL;
}

/* A header that is not a positive number is as good as none. */
static double number_in(Bytes header, double fallback, Arena *arena) {
    double number = header.size ? strtod(arena_bytes(arena, header).data, NULL) : 0;
    return number > 0 ? number : fallback;
}

void work_own(WorkSite *site, Work *work, const JobLetter *letter) {
    Arena *arena = &work->arena;
    const Job *job = work->attempts.job;
    Flow share = flow_of(bytes_of(job ? job->tenant : NULL), bytes_of(work->batch));
    work->identity = board_job_name(arena, work->batch, work->id);
    work->share = arena_printf(arena, "%08x%08x", share.tenant, share.batch);
    work->token = random_id();
    if (!work->flaw) {
        double weight = number_in(letter->weight, 1, arena);
        double most = number_in(letter->max_running, 0, arena);
        work->terms = arena_printf(arena, "%08x%g %d", needs_hash(job),
                                   MIN(MAX(weight, WEIGHT_MIN), WEIGHT_MAX), (int)MIN(most, 1e9));
        work->record = arena_bytes(arena, letter->value);
        work->content = job_sha256(job);
    }
    work->entry = (OwnerEntry){
        {work->attempts.queued.lane, letter->partition},
        {letter->offset, letter->timestamp_ms, flow_of(letter->tenant, letter->batch)},
        work->record.size + (job ? job->arena.size : 0),
    };
    /* One from before a rebalance may still be running, as a foreign job. */
    tdelete((const void *)&work->name, &site->own_works, compare_names);
    if (!tsearch((const void *)&work->name, &site->own_works, compare_names))
        abort();
}

void work_free(WorkSite *site, Work *work) {
    if (work_find(site, work->name) == work)
        tdelete((const void *)&work->name, &site->own_works, compare_names);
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
