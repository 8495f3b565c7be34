#include "worker/fleet/attempt.h"

#include "common/base/clock.h"

bool attempt_prepare(void *context, Ticket *ticket) {
    Fleet *fleet = context;
    Work *work = work_of(ticket);
    work->run = run_new(fleet->executor, work->job);
    return !run_is_done(work->run);
}

bool attempt_admit(UNUSED void *context, Ticket *ticket, const Ticket *waiting) {
    Work *work = work_of(ticket);
    if (!run_admit(work->run, waiting ? work_of(waiting)->run : NULL))
        return false;
    work->attempt = ticket->attempts + 1;
    work->started_ms = clock_epoch_ms();
    return true;
}

/* The producer's clock may be ahead of ours. */
static int64_t queue_ms(const Work *work) {
    int64_t submitted_ms = long_or(work->submitted_ms, work->started_ms);
    return work->started_ms > submitted_ms ? work->started_ms - submitted_ms : 0;
}

static void on_done(Run *run, void *context) {
    Work *work = context;
    Fleet *fleet = work->fleet;
    RunReport report = run_report(run);
    if (report.program_started) {
        metrics_observe(&fleet->metrics, METRIC_SETUP_TIME, report.setup_us);
        metrics_observe(&fleet->metrics, METRIC_RUN_TIME, report.run_us);
    }
    Result *result = run_audit(run)->result;
    result->queue_ms = queue_ms(work);
    RunOutcome outcome = result->run.status == STATUS_ERROR       ? OUTCOME_FAULT
                         : result->run.status == STATUS_CANCELLED ? OUTCOME_STOPPED
                                                                  : OUTCOME_FINAL;
    delivery_run_ended(&fleet->delivery, &work->ticket, outcome, report.program_started);
    fleet_wake(fleet);
}

void attempt_start(void *context, Ticket *ticket) {
    Fleet *fleet = context;
    Work *work = work_of(ticket);
    run_start(work->run, on_done, work);
    metrics_observe(&fleet->metrics, METRIC_QUEUE_TIME, queue_ms(work) * 1000);
    if (json_array_size(work->history))
        metrics_count(&fleet->metrics, METRIC_RETRIES, 0);
    work_log(LEVEL_INFO, work, "started attempt %d", work->attempt);
}

void attempt_stop(UNUSED void *context, Ticket *ticket, StopCause cause) {
    Run *run = work_of(ticket)->run;
    if (cause == STOP_CANCEL)
        run_cancel(run, "cancelled", "The job was cancelled while it ran.");
    else
        run_cancel(run, "handed_back", "The worker stopped the job and gave it up.");
}

void attempt_withdraw(UNUSED void *context, Ticket *ticket) {
    Work *work = work_of(ticket);
    if (ticket->state == TICKET_RUNNING) {
        const RunResult *ended = &run_audit(work->run)->result->run;
        work_remember_attempt(work, ended->reason, ended->message);
        work_log(LEVEL_WARNING, work, "attempt %d gave no verdict: %s", work->attempt,
                 ended->message);
    }
    run_free(TAKE(work->run));
    work->attempt = 0;
}
