#include "producer-cli/commands/batch/submission.h"

#include "common/base/text.h"
#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/client/records/history.h"
#include "producer-cli/client/records/repeat.h"
#include "producer-cli/commands/frame/command.h"
#include "producer-cli/commands/output/collect.h"
#include "producer-cli/commands/output/print.h"

enum {
    SEND_BURST_JOBS = 512,
    WAIT_SENDING_MS = 5, /* Kafka's queue makes room without any result arriving. */
    WAIT_MS = 100,
};

static void report(Submission *submission, const Result *result) {
    tally_add(&submission->progress.tally, result->run.status);
    if (submission->detach) {
        if (result->run.status == STATUS_REJECTED)
            say("rejected job %s: %s", result->id, result->run.message);
        return;
    }
    Error error;
    if (submission->output_dir &&
        collect_write_by_id(result, submission->output_dir, submission->large, &error) < 0) {
        say("%s", error.text);
        submission->lost_files = true;
    }
    print_json(result_to_json(result));
}

static int report_rejections(Submission *submission, Error *error) {
    Spool *rejections = &submission->batch->rejections;
    for (uint64_t place = 0; place < rejections->size;) {
        AUTO(result_free) Result *result = NULL;
        int r = spool_read_result(rejections, &place, &result, error);
        if (r < 0)
            return r;
        report(submission, result);
    }
    return 0;
}

/* Reports a job's first result. A verdict may be of an earlier job with the same id. */
static int settle(Submission *submission, const Result *result, bool from_before, Error *error) {
    IdEntry *entry = id_table_find(&submission->batch->ids, result->id);
    bool is_verdict = status_is_verdict(result->run.status);
    if (!entry || !text_equal(result->batch, submission->batch->name) ||
        entry->state == ID_SETTLED || (entry->state == ID_NEW && !is_verdict))
        return 0;
    entry->state = ID_SETTLED;
    if (!submission->resumes || !is_verdict) {
        report(submission, result);
        return 0;
    }
    AUTO(job_free) Job *job = NULL;
    uint64_t place = entry->place;
    int r = spool_read_job(&submission->batch->jobs, &place, &job, error);
    if (r < 0 || (r = session_fit(submission->session, job, error)) < 0)
        return r;
    AUTO(result_free) Result *answer = repeat_answer(job, result);
    answer->duplicate &= from_before || result->duplicate;
    report(submission, answer);
    return 0;
}

static int settle_from_before(Result *result, void *context, Error *error) {
    Submission *submission = context;
    if (interrupt_signal())
        return -EINTR;
    return settle(submission, result, true, error);
}

static int resume(Submission *submission, Error *error) {
    AUTO(history_close) History history = {0};
    int r = history_open(&history, submission->large->settings, submission->local,
                         submission->batch->name, error);
    size_t rejected = submission->progress.tally.done;
    if (r == 0)
        r = history_each_result(&history, settle_from_before, submission, error);
    submission->progress.done_at_start = submission->progress.tally.done - rejected;
    return r;
}

static bool has_unsent(const Submission *submission) {
    return submission->next_place < submission->batch->jobs.size;
}

static int send_burst(Submission *submission, Error *error) {
    Batch *batch = submission->batch;
    for (int i = 0; i < SEND_BURST_JOBS && session_has_room(submission->session); i++) {
        AUTO(job_free) Job *job = NULL;
        int r = spool_read_job(&batch->jobs, &submission->next_place, &job, error);
        if (r < 0)
            return r;
        IdEntry *entry = id_table_find(&batch->ids, job->id);
        if (entry->state == ID_NEW) {
            entry->state = ID_SENT;
            submission->has_sent = true;
            if ((r = session_send(submission->session, TAKE(job), error)) < 0)
                return r;
        }
        if (!has_unsent(submission))
            return session_end_batch(submission->session, batch, error);
    }
    return 0;
}

static int patience_ms(const Submission *submission) {
    if (!has_unsent(submission))
        return WAIT_MS;
    if (session_has_room(submission->session))
        return 0;
    return submission->local ? WAIT_MS : WAIT_SENDING_MS;
}

/* Takes what has arrived. Output is flushed only before a wait, so a flood costs few writes. */
static int receive(Submission *submission, Error *error) {
    Session *session = submission->session;
    int wait_ms = patience_ms(submission);
    for (int i = 0; i < SEND_BURST_JOBS; i++, wait_ms = 0) {
        AUTO(result_free) Result *result = NULL;
        int r = wait_ms ? print_flush(error) : 0;
        if (r < 0 || (r = session_receive(session, wait_ms, &result, error)) <= 0 ||
            (!submission->detach && (r = settle(submission, result, false, error)) < 0))
            return r;
    }
    return 0;
}

static bool is_finished(const Submission *submission) {
    const Progress *progress = &submission->progress;
    return !has_unsent(submission) &&
           (submission->detach || progress->tally.done == progress->total);
}

int submission_run(Submission *submission, Error *error) {
    Batch *batch = submission->batch;
    progress_start(&submission->progress, batch->ids.count + batch->invalid);
    int r = report_rejections(submission, error);
    if (r < 0 || batch->ids.count == 0 ||
        (r = session_begin_batch(submission->session, batch, error)) < 0)
        return r;
    submission->resumes = r > 0;
    r = submission->resumes ? resume(submission, error) : 0;

    while (r == 0 && !interrupt_signal() && !is_finished(submission)) {
        if (has_unsent(submission))
            r = send_burst(submission, error);
        if (r == 0 && !is_finished(submission))
            r = receive(submission, error);
        if (!submission->detach)
            progress_draw(&submission->progress);
    }
    return r == -EINTR ? 0 : r;
}
