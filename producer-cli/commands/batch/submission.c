#include "producer-cli/commands/batch/submission.h"

#include <sys/param.h>

#include "common/kafka/fit.h"
#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/client/records/repeat.h"
#include "producer-cli/commands/frame/command.h"
#include "producer-cli/commands/output/collect.h"
#include "producer-cli/commands/output/print.h"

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
    bool is_earlier = from_before || (entry && entry->state == ID_NEW) ||
                      manifest_starts_after(client_start(submission->client), result->source);
    if (!entry || entry->state == ID_SETTLED || (is_earlier && !is_verdict))
        return 0;
    entry->state = ID_SETTLED;
    if (!is_verdict || !(is_earlier || submission->history.manifest.parts)) {
        report(submission, result);
        return 0;
    }
    AUTO(job_free) Job *job = NULL;
    uint64_t place = entry->place;
    const Cluster *cluster = submission->history.cluster;
    int r = spool_read_job(&submission->batch->jobs, &place, &job, error);
    if (r < 0 || (cluster && (r = job_fit(cluster->wire, cluster->producer, job, error)) < 0))
        return r;
    AUTO(result_free) Result *answer = repeat_answer(job, result);
    answer->duplicate &= from_before || result->duplicate;
    report(submission, answer);
    return 0;
}

static int settle_from_before(Result *result, void *context, Error *error) {
    return interrupt_signal() ? -EINTR : settle(context, result, true, error);
}

static int resume(Submission *submission, Error *error) {
    History *history = &submission->history;
    size_t rejected = submission->progress.tally.done;
    int r = history_open(history, submission->large->settings, submission->local,
                         submission->batch->name, error);
    /* Reading a fleet's results takes long. Without a manifest, workers answer the repeats. */
    if (r == 0 && (submission->local || history->manifest.parts))
        r = history_each_result(history, settle_from_before, submission, error);
    submission->progress.done_at_start = submission->progress.tally.done - rejected;
    return r;
}

static void fail(Submission *submission, const char *cause) {
    if (cause && !submission->failure.text[0])
        error_set(&submission->failure, 0, "%s", cause);
}

static void on_result(void *context, Result *taken, const char *failure) {
    AUTO(result_free) Result *result = taken;
    Error error;
    fail(context, result && settle(context, result, false, &error) < 0 ? error.text : failure);
}

static void on_confirmed(void *context, UNUSED Result *none, const char *failure) {
    ((Submission *)context)->unconfirmed--;
    fail(context, failure);
}

static void declare(Submission *submission, bool sent) {
    const Batch *batch = submission->batch;
    const Manifest *start =
        batch->is_new ? client_start(submission->client) : &submission->history.manifest;
    /* Sending the first few jobs of a file again does not make up for the rest. */
    size_t before = manifest_part_count(&submission->history.manifest, batch->first_id);
    ManifestPart part = {batch->name, batch->first_id, MAX(before, batch->ids.count), sent,
                         start->start_offsets};
    submission->unconfirmed++;
    client_declare(submission->client, &part, on_confirmed, submission);
}

static bool has_unsent(const Submission *submission) {
    return submission->next_place < submission->batch->jobs.size;
}

static int send_what_fits(Submission *submission, Error *error) {
    Batch *batch = submission->batch;
    while (has_unsent(submission) && client_has_room(submission->client)) {
        AUTO(job_free) Job *job = NULL;
        int r = spool_read_job(&batch->jobs, &submission->next_place, &job, error);
        if (r < 0)
            return r;
        IdEntry *entry = id_table_find(&batch->ids, job->id);
        if (entry->state == ID_NEW) {
            entry->state = ID_SENT;
            submission->has_sent = true;
            submission->unconfirmed++;
            client_send(submission->client, TAKE(job), on_confirmed, submission);
        }
    }
    return 0;
}

static int send_and_wait(Submission *submission, Error *error) {
    Progress *progress = &submission->progress;
    declare(submission, false);
    for (bool sent = false; !interrupt_signal();) {
        int r = send_what_fits(submission, error);
        if (r < 0 || (r = print_flush(error)) < 0)
            return r;
        if (!has_unsent(submission) && !submission->unconfirmed) {
            if (sent && (submission->detach || progress->tally.done == progress->total))
                break;
            if (!sent)
                declare(submission, sent = true);
        }
        client_turn(submission->client);
        if (submission->failure.text[0])
            return error_set(error, -EIO, "%s", submission->failure.text);
        if (!submission->detach)
            progress_draw(progress);
    }
    return 0;
}

int submission_run(Submission *submission, Error *error) {
    Batch *batch = submission->batch;
    progress_start(&submission->progress, batch->ids.count + batch->invalid);
    int r = report_rejections(submission, error);
    if (r < 0 || batch->ids.count == 0)
        return r;
    ClientRequest *following =
        submission->detach ? NULL
                           : client_follow(submission->client, batch->name, on_result, submission);
    if (batch->is_new || (r = resume(submission, error)) == 0)
        r = send_and_wait(submission, error);
    if (following)
        client_drop(submission->client, following);
    history_close(&submission->history);
    return r == -EINTR ? 0 : r;
}
