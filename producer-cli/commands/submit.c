#include "producer-cli/batch/submission.h"
#include "producer-cli/frame/interrupt.h"
#include "producer-cli/frame/job_options.h"
#include "producer-cli/output/print.h"

static const Option options[] = {
    {"batch", "NAME", "Name the batch; using a name again resumes it"},
    {"detach", NULL, "Print the batch's name once it is sent, and return", 'd'},
    {"keep-going", NULL, "Report invalid jobs as rejected, and send the rest", 'k'},
    {"local", NULL, "Use this machine's jail, with no Kafka or Redis (needs root)"},
    {"output-dir", "FOLDER", "Write collected files into FOLDER/ID/", 'o'},
    {"collect", "GLOB", "Return the files that match; may be repeated"},
    {"warm", NULL, "Start Python from a pre-loaded interpreter"},
    {0},
};

static void say_how_to_resume(const Call *call, const Batch *batch) {
    bool local = call_has(call, "local");
    AUTO(free) char *name = shell_quote(batch->name);
    AUTO(free) char *path = shell_quote(call->operands.items[0]);
    say("to resume, with the same options: mayfly submit %s--batch %s %s", local ? "--local " : "",
        name, path);
    if (!local)
        say("the jobs that were sent go on; to stop them: mayfly cancel --batch %s", name);
}

static int conclude(const Call *call, const Submission *submission, int r, Error *error) {
    if (r == -EPIPE || (r < 0 && !submission->has_sent))
        return r;
    bool stopped = r < 0 || interrupt_signal();
    if (r < 0)
        say("%s", error->text);
    if (!submission->detach)
        progress_finish(&submission->progress, submission->batch->name);
    else if (!stopped)
        puts(submission->batch->name);
    if (stopped)
        say_how_to_resume(call, submission->batch);
    if (interrupt_signal())
        return EXIT_SIGNAL_BASE + interrupt_signal();
    return stopped || submission->lost_files || tally_without_verdict(&submission->progress.tally)
               ? EXIT_INCOMPLETE
               : 0;
}

static int submit(Call *call, Error *error) {
    bool local = call_has(call, "local");
    bool detach = call_has(call, "detach");
    if (detach && (local || call_has(call, "output-dir")))
        return error_set(error, -EINVAL, "--detach cannot go with %s",
                         local ? "--local: local jobs end with the command"
                               : "--output-dir: give that to 'mayfly results'");
    AUTO(json_decref) json_t *defaults = json_object();
    int r = job_options_apply(call, defaults, error);
    if (r < 0)
        return r;

    AUTO(batch_clear) Batch batch = {0};
    BatchRequest request = {call->settings, call->operands.items[0], call_value(call, "batch"),
                            defaults, call_has(call, "keep-going")};
    AUTO(session_close) Session *session = NULL;
    if ((r = batch_load(&batch, &request, error)) < 0 ||
        (r = session_open(&session, call->settings, local, batch.ids.count, error)) < 0)
        return r;

    interrupt_catch();
    AUTO(large_data_clear) LargeData large = {.settings = call->settings};
    Submission submission = {&batch, session, &large,
                             local,  detach,  call_value(call, "output-dir")};
    r = submission_run(&submission, error);
    if (r == 0)
        r = print_flush(error);
    return conclude(call, &submission, r, error);
}

const Command command_submit = {
    .name = "submit",
    .operands = "FILE",
    .summary = "Run a batch of jobs, and print each result as a line of JSON",
    .details =
        "FILE is JSON Lines, a JSON array or an Avro container; - is stdin. Every job is\n"
        "checked before any is sent. An option that describes a job applies to each job\n"
        "that does not set that field itself.\n\n"
        "Exits 0 if every job got a verdict on its program, pass or fail; 1 if any did not;\n"
        "and 2 if nothing was sent.",
    .example = "mayfly submit jobs.jsonl > results.jsonl\n"
               "mayfly submit --batch nightly --timeout 5 --detach jobs.jsonl",
    .options = {options, job_options},
    .operands_min = 1,
    .operands_max = 1,
    .run = submit,
};
