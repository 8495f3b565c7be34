#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/commands/batch/submission.h"
#include "producer-cli/commands/frame/job_options.h"
#include "producer-cli/commands/output/print.h"

static const Option options[] = {
    {"batch", "NAME", "Name the batch; using a name again resumes it"},
    {"detach", NULL, "Print the batch's name once it is sent, and return", 'd'},
    {"keep-going", NULL, "Report invalid jobs as rejected, and send the rest", 'k'},
    {"local", NULL, "Use this machine's jail, with no Kafka or Redis"},
    {"output-dir", "FOLDER", "Write collected files into FOLDER/ID/", 'o'},
    {"collect", "GLOB", "Return the files that match; may be repeated"},
    {"warm", NULL, "Start Python warm, even where that is not the default"},
    {"cold", NULL, "Never start Python from a pre-loaded interpreter"},
    {"lane", "NAME", "batch (the default) or interactive"},
    {0},
};

static void say_how_to_resume(const Call *call, const Batches *batches, const Batch *batch) {
    bool local = call_has(call, "local");
    AUTO(free) char *name = shell_quote(batch->name);
    AUTO(free) char *path = shell_quote(call->operands.items[0]);
    if (batches->count == 1)
        say("to resume, with the same options: mayfly submit %s--batch %s %s",
            local ? "--local " : "", name, path);
    else
        say("to resume the batches that the file names, repeat the command");
    if (!local)
        say("the jobs that were sent go on; to stop them: mayfly cancel --batch %s", name);
}

/* Returns the exit code. It fails only while nothing has been sent, which exit code 2 promises. */
static int run_batches(Call *call, Batches *batches, Client *client, Error *error) {
    AUTO(large_data_clear) LargeData large = {.settings = call->settings};
    bool has_sent = false;
    bool incomplete = false;
    for (Batch *batch = batches->items; batch < batches->items + batches->count; batch++) {
        Submission submission = {
            .batch = batch,
            .client = client,
            .large = &large,
            .local = call_has(call, "local"),
            .detach = call_has(call, "detach"),
            .output_dir = call_value(call, "output-dir"),
        };
        int r = submission_run(&submission, error);
        if (r == 0 && submission.detach && batch->ids.count && !interrupt_signal())
            puts(batch->name);
        if (r == 0)
            r = print_flush(error);
        has_sent |= submission.has_sent;
        if (r == -EPIPE || (r < 0 && !has_sent))
            return r;
        if (r < 0)
            say("%s", error->text);
        if (!submission.detach)
            progress_finish(&submission.progress, batch->name);
        if (r < 0 || interrupt_signal()) {
            say_how_to_resume(call, batches, batch);
            return interrupt_signal() ? EXIT_SIGNAL_BASE + interrupt_signal() : EXIT_INCOMPLETE;
        }
        incomplete |= submission.lost_files || tally_without_verdict(&submission.progress.tally);
    }
    return incomplete ? EXIT_INCOMPLETE : 0;
}

static int submit(Call *call, Error *error) {
    bool local = call_has(call, "local");
    if (call_has(call, "detach") && (local || call_has(call, "output-dir")))
        return error_set(error, -EINVAL, "--detach cannot go with %s",
                         local ? "--local: local jobs end with the command"
                               : "--output-dir: give that to 'mayfly results'");
    AUTO(json_decref) json_t *defaults = json_object();
    int r = job_options_apply(call, defaults, error);
    if (r < 0)
        return r;

    AUTO(batches_clear) Batches batches = {0};
    BatchRequest request = {call->settings, call->operands.items[0], call_value(call, "batch"),
                            defaults, call_has(call, "keep-going")};
    AUTO(client_close) Client *client = NULL;
    if ((r = batches_load(&batches, &request, error)) < 0 ||
        (r = client_open(
             &client, call->settings,
             (ClientOptions){local, batches.count == 1 && batches.items[0].ids.count == 1},
             error)) < 0)
        return r;
    interrupt_catch();
    return run_batches(call, &batches, client, error);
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
