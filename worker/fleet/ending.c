#include "worker/fleet/ending.h"

#include "worker/fleet/redis/courier.h"

static void finish(Hub *hub, Work *work) {
    Attempts *attempts = &work->attempts;
    if (attempts->run)
        run_free(TAKE(attempts->run));
    if (attempts->job)
        job_free(TAKE(attempts->job));
    runner_concluded(attempts->site->runner, &attempts->queued, work->records.size);
    hub_wake(hub);
}

/* For a result that no run of this worker made. Takes it over. */
static void finish_with(void *hub, Work *work, Result *result) {
    AUTO(audit_free)
    Audit *audit = audit_new(work->job_is_partial ? NULL : TAKE(work->attempts.job), result);
    work_seal(work, audit);
    finish(hub, work);
}

static void finish_lost_episode(void *context, CallRecords calls) {
    Work *work = context;
    Result *result = attempts_explain(&work->attempts, CONCLUSION_EXHAUSTED);
    AUTO(audit_free) Audit *audit = audit_new(TAKE(work->attempts.job), result);
    audit->calls = calls;
    work_seal(work, audit);
    finish(work->hub, work);
}

static Result *explain_flaw(const Work *work) {
    Result *result = result_new(work->attempts.job);
    result_set(result, STATUS_REJECTED, work->flaw_reason,
               "The record at topic %s, partition %lld, offset %lld is not a valid job: %s",
               work->source.topic, (long long)work->source.partition,
               (long long)work->source.offset, work->flaw);
    return result;
}

void ending_conclude(Hub *hub, Repeats *repeats, Work *work, Conclusion conclusion) {
    if (conclusion == CONCLUSION_RUN) {
        work_seal(work, run_audit(work->attempts.run));
        finish(hub, work);
    } else if (conclusion == CONCLUSION_PARKED) {
        metrics_count(&hub->metrics, METRIC_HANDOVERS, 0);
        finish(hub, work);
    } else if (conclusion == CONCLUSION_REPEATED) {
        repeats_answer(repeats, work, finish_with, hub);
    } else if (conclusion == CONCLUSION_INVALID) {
        finish_with(hub, work, explain_flaw(work));
    } else if (conclusion == CONCLUSION_EXHAUSTED && work->attempts.job->episode) {
        work->hub = hub;
        courier_recall(hub->courier, work->attempts.job, finish_lost_episode, work);
    } else {
        finish_with(hub, work, attempts_explain(&work->attempts, conclusion));
    }
}

void ending_published(Hub *hub, const Work *work) {
    metrics_count(&hub->metrics, METRIC_JOBS, work->status);
    if (work->attempts.queued.slotless && !work->duplicate)
        courier_forget(hub->courier, work->batch, work->id);
    if (work->duplicate)
        metrics_count(&hub->metrics, METRIC_DUPLICATES, 0);
    log_write(work->status == STATUS_ERROR ? LEVEL_WARNING : LEVEL_INFO,
              LOG_FIELDS("id", work->id, "batch", work->batch, "status", status_name(work->status),
                         "reason", work->reason),
              work->duplicate ? "published the first result again" : "published the result");
}
