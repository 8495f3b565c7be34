#include "worker/run/attempts.h"

#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "worker/run/plan/needs.h"

/* An attempt's reason until it ends in some other way. */
#define REASON_WORKER_LOST "worker_lost"

enum { HISTORY_MESSAGE_MAX_BYTES = 512 };

void attempts_describe(Attempts *attempts, int64_t epoch_ms, int64_t steady_ms) {
    const Job *job = attempts->job;
    RunnerJob *queued = &attempts->queued;
    queued->valid = true;
    queued->has_network = job->allow_hosts.count > 0 || job->episode;
    queued->slotless = job->episode;
    queued->max_attempts = job_max_attempts(job);
    queued->deadline_ms = job->deadline_ms;
    if (__builtin_sub_overflow(job->deadline_ms.value, epoch_ms - steady_ms,
                               &queued->deadline_ms.value))
        queued->deadline_ms = job->deadline_ms;
}

void attempts_clear(Attempts *attempts) {
    if (attempts->run)
        run_free(TAKE(attempts->run));
    if (attempts->job)
        job_free(TAKE(attempts->job));
    json_decref(TAKE(attempts->history));
}

/* The producer's clock may be ahead of ours. */
int64_t attempts_queue_ms(const Attempts *attempts) {
    return MAX(attempts->started_ms - long_or(attempts->submitted_ms, attempts->started_ms), 0);
}

/* The history. */

static json_t *attempt_to_json(const Attempts *attempts, const char *reason, const char *message) {
    Bytes text = bytes_of(message ? message : "");
    text.size = MIN(text.size, HISTORY_MESSAGE_MAX_BYTES);
    return json_pack("{si ss sI ss? ss%}", "attempt", attempts->number, "worker",
                     attempts->site->worker, "started_ms", (json_int_t)attempts->started_ms,
                     "reason", reason, "message", text.data, utf8_valid_prefix(text));
}

static void remember(Attempts *attempts, const RunResult *ended) {
    if (!attempts->history)
        attempts->history = json_array();
    if (json_array_size(attempts->history) >= JOB_MAX_ATTEMPTS)
        json_array_remove(attempts->history, 0);
    json_array_append_new(attempts->history,
                          attempt_to_json(attempts, ended->reason, ended->message));
}

Bytes attempts_history_text(const Attempts *attempts, Arena *arena) {
    json_auto_t *history = attempts->history ? json_copy(attempts->history) : json_array();
    if (attempts->number && attempts->queued.state != RUNNER_PASSING)
        json_array_append_new(history, attempt_to_json(attempts, REASON_WORKER_LOST,
                                                       "The worker died or stopped answering."));
    AUTO(free) char *text = json_dumps(history, JSON_COMPACT);
    return bytes_of(arena_text(arena, text));
}

static const json_t *field(const Attempts *attempts, size_t index, const char *name) {
    return json_object_get(json_array_get(attempts->history, index), name);
}

bool attempts_restore_history(Attempts *attempts, Bytes text) {
    json_decref(attempts->history);
    attempts->history = text.size ? json_loadb(text.data, text.size, 0, NULL) : NULL;
    for (size_t i = 0; i < json_array_size(attempts->history); i++)
        if (text_equal(json_string_value(field(attempts, i, "reason")), REASON_WORKER_LOST))
            return true;
    return false;
}

/* Results. */

Result *attempts_explain(const Attempts *attempts, Conclusion conclusion) {
    Result *result = result_new(attempts->job);
    const char *cause =
        json_string_value(field(attempts, json_array_size(attempts->history) - 1, "message"));
    if (conclusion == CONCLUSION_CANCELLED)
        result_set(result, STATUS_CANCELLED, "cancelled",
                   "The job was cancelled before it started.");
    else if (conclusion == CONCLUSION_DEADLINE)
        result_set(result, STATUS_CANCELLED, "deadline",
                   "The job's deadline, %s, passed before it could start.",
                   time_text(attempts->job->deadline_ms.value).text);
    else if (attempts->job->episode)
        result_set(result, STATUS_ERROR, "episode_lost",
                   "The episode was lost with its worker, which died or was stopped.");
    else
        result_set(result, STATUS_ERROR, "attempts_exhausted",
                   "No attempt is left (max_attempts is %d), and the last gave no verdict: %s",
                   attempts->queued.max_attempts, cause ? cause : "its cause is not known.");
    return result;
}

void attempts_sign(const Attempts *attempts, Audit *audit) {
    if (!audit->result->duplicate) {
        audit->result->worker = attempts->site->worker;
        audit->result->attempt = attempts->queued.attempts;
    }
    audit->submitted_ms = attempts->submitted_ms;
    for (size_t i = 0; i < json_array_size(attempts->history); i++)
        *LIST_ADD(&audit->arena, &audit->attempts) = (Attempt){
            .attempt = json_integer_value(field(attempts, i, "attempt")),
            .worker = json_string_value(field(attempts, i, "worker")),
            .started_ms = some_long(json_integer_value(field(attempts, i, "started_ms"))),
            .reason = json_string_value(field(attempts, i, "reason")),
            .message = json_string_value(field(attempts, i, "message")),
        };
}

/* The runner's ports. */

static void report(Attempts *attempts, AttemptEvent event) {
    attempts->site->observe(attempts->site->context, attempts, event);
}

static Readiness prepare(RunnerJob *job) {
    Attempts *attempts = attempts_of(job);
    attempts->run = run_new(attempts->site->executor, attempts->job);
    if (!run_is_done(attempts->run))
        return READINESS_READY;
    return needs_are_unmet(&run_audit(attempts->run)->result->run) ? READINESS_UNABLE
                                                                   : READINESS_REJECTED;
}

static bool admit(RunnerJob *job, const RunnerJob *waiting) {
    Attempts *attempts = attempts_of(job);
    if (!run_admit(attempts->run, waiting ? attempts_of(waiting)->run : NULL))
        return false;
    attempts->number = job->attempts + 1;
    attempts->started_ms = clock_epoch_ms();
    return true;
}

static void on_done(Run *run, void *context) {
    Attempts *attempts = context;
    Result *result = run_audit(run)->result;
    result->queue_ms = attempts_queue_ms(attempts);
    RunOutcome outcome = result->run.status == STATUS_ERROR       ? OUTCOME_FAULT
                         : result->run.status == STATUS_CANCELLED ? OUTCOME_STOPPED
                         : needs_are_unmet(&result->run)          ? OUTCOME_UNABLE
                                                                  : OUTCOME_FINAL;
    report(attempts, ATTEMPT_ENDED);
    runner_run_ended(attempts->site->runner, &attempts->queued, outcome,
                     run_report(run).program_started);
}

static void start(RunnerJob *job) {
    run_start(attempts_of(job)->run, on_done, job);
    report(attempts_of(job), ATTEMPT_STARTED);
}

static void stop(RunnerJob *job) {
    Run *run = attempts_of(job)->run;
    if (job->stop == STOP_CANCEL)
        run_cancel(run, "cancelled", "The job was cancelled while it ran.");
    else
        run_cancel(run, "handed_back", "The worker stopped the job and gave it up.");
}

static void withdraw(RunnerJob *job) {
    Attempts *attempts = attempts_of(job);
    if (job->state == RUNNER_RUNNING) {
        remember(attempts, &run_audit(attempts->run)->result->run);
        report(attempts, ATTEMPT_DISCARDED);
    }
    run_free(TAKE(attempts->run));
    attempts->number = 0;
}

const AttemptPorts attempts_ports = {prepare, admit, start, stop, withdraw};
