#include "worker/fleet/ending.h"

#include "worker/fleet/redis/repeat.h"

static void finish(Work *work) {
    if (work->run)
        run_free(TAKE(work->run));
    if (work->job)
        job_free(TAKE(work->job));
    delivery_concluded(&work->ticket, work->records.size);
    fleet_wake(work->fleet);
}

void ending_conclude_with(Work *work, Result *result) {
    AUTO(audit_free)
    Audit *audit = audit_new(work->job_is_partial ? NULL : TAKE(work->job), result);
    work_seal(work, audit);
    finish(work);
}

static void explain_exhaustion(const Work *work, Result *result) {
    const json_t *last = json_array_get(work->history, json_array_size(work->history) - 1);
    const char *cause = json_string_value(json_object_get(last, "message"));
    result_set(result, STATUS_ERROR, "attempts_exhausted",
               "No attempt is left (max_attempts is %d), and the last gave no verdict: %s",
               work->ticket.max_attempts, cause ? cause : "its cause is not known.");
}

static Result *result_without_run(const Work *work, Ending ending) {
    Result *result = result_new(work->job);
    if (ending == ENDING_INVALID)
        result_set(result, STATUS_REJECTED, work->flaw_reason,
                   "The record at topic %s, partition %lld, offset %lld is not a valid job: %s",
                   work->source.topic, (long long)work->source.partition,
                   (long long)work->source.offset, work->flaw);
    else if (ending == ENDING_CANCELLED)
        result_set(result, STATUS_CANCELLED, "cancelled",
                   "The job was cancelled before it started.");
    else if (ending == ENDING_DEADLINE)
        result_set(result, STATUS_CANCELLED, "deadline",
                   "The job's deadline, %s, passed before it could start.",
                   time_text(work->job->deadline_ms.value).text);
    else
        explain_exhaustion(work, result);
    return result;
}

void ending_conclude(void *context, Ticket *ticket, Ending ending) {
    Fleet *fleet = context;
    Work *work = work_of(ticket);
    if (ending == ENDING_RUN) {
        work_seal(work, run_audit(work->run));
        finish(work);
    } else if (ending == ENDING_PARKED) {
        metrics_count(&fleet->metrics, METRIC_HANDOVERS, 0);
        work_log(LEVEL_INFO, work, "picked up the result that an earlier owner left");
        finish(work);
    } else if (ending == ENDING_REPEATED) {
        repeats_answer(fleet->repeats, work);
    } else {
        ending_conclude_with(work, result_without_run(work, ending));
    }
}

void ending_published(void *context, Ticket *ticket) {
    Fleet *fleet = context;
    const Work *work = work_of(ticket);
    metrics_count(&fleet->metrics, METRIC_JOBS, work->status);
    if (work->duplicate)
        metrics_count(&fleet->metrics, METRIC_DUPLICATES, 0);
    log_write(work->status == STATUS_ERROR ? LEVEL_WARNING : LEVEL_INFO,
              LOG_FIELDS("id", work->id, "batch", work->batch, "status", status_name(work->status),
                         "reason", work->reason),
              work->duplicate ? "published the first result again" : "published the result");
}
