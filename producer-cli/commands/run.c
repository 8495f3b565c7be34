#include <string.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/base/text_file.h"
#include "producer-cli/client/batch/batch.h"
#include "producer-cli/client/client.h"
#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/client/records/repeat.h"
#include "producer-cli/commands/episode/follow.h"
#include "producer-cli/commands/frame/grading_options.h"
#include "producer-cli/commands/frame/job_options.h"
#include "producer-cli/commands/output/as_program.h"
#include "producer-cli/commands/output/case_table.h"
#include "producer-cli/commands/output/collect.h"
#include "producer-cli/commands/output/print.h"

#define OUTPUT_DIR "mayfly-output"
#define STDIN_MAX_BYTES GIB

static const Option options[] = {
    {"local", NULL, "Use this machine's jail, with no Kafka or Redis"},
    {"json", NULL, "Print the result as JSON, in place of the program's output"},
    {"follow", NULL, "Print the output as it comes, and let 'mayfly tail' follow it too", 'f'},
    {"language", "NAME", "The script's language, if its ending or #! line does not say"},
    {"interactive", NULL, "Read stdin to its end and give it to the job", 'i'},
    {"collect", "GLOB", "Bring back the files that match; may be repeated"},
    {"output-dir", "FOLDER", "Where they go (default " OUTPUT_DIR ")", 'o'},
    {"warm", NULL, "Start Python warm, even where that is not the default"},
    {"cold", NULL, "Never start Python from a pre-loaded interpreter"},
    {"lane", "NAME", "interactive (the default) or batch"},
    {"id", "ID", "The job's id, for show, replay and cancel"},
    {"batch", "NAME", "The job's batch; with --id, a repeat is not run again"},
    {0},
};

static int read_stdin(Job *job, Error *error) {
    AUTO(buffer_clear) Buffer data = {0};
    int r = fd_read_all(STDIN_FILENO, STDIN_MAX_BYTES, &data);
    if (r == -EFBIG)
        return error_set(error, r, "stdin is over the limit of %s; give large data with --file",
                         size_text(STDIN_MAX_BYTES).text);
    if (r < 0)
        return error_set(error, r, "stdin: %s", strerror(-r));
    job->input.bytes = arena_bytes(&job->arena, buffer_bytes(&data));
    return 0;
}

static int read_script(const char *path, Job *job, Error *error) {
    AUTO(buffer_clear) Buffer text = {0};
    int r = text_file_read(text_equal(path, "-") ? NULL : path, JOB_MAX_BYTES, &text, error);
    if (r == -ENOENT)
        return error_set(error, r, "%s: %s; to run a command of the image, put -- before it", path,
                         strerror(-r));
    job->code = arena_bytes(&job->arena, buffer_bytes(&text));
    return r;
}

static int set_script(Call *call, Job *job, Error *error) {
    const char *path = call->operands.items[0];
    if (text_equal(path, "-") && call_has(call, "interactive"))
        return error_set(error, -EINVAL, "stdin cannot be both the script and, with -i, its input");
    int r = read_script(path, job, error);
    if (r < 0)
        return r;
    job->args = (Strings){call->operands.items + 1, call->operands.count - 1};
    return call_language(call, "language", path, job->code, &job->language, error);
}

static int make_job(Call *call, Job **out, Error *error) {
    AUTO(json_decref) json_t *fields = json_pack("{ss}", "lane", "interactive");
    AUTO(job_free) Job *job = NULL;
    int r = job_options_apply(call, fields, error);
    if (r < 0 || (r = grading_options_apply(call, fields, error)) < 0 ||
        (r = job_from_json(fields, &job, error)) < 0)
        return r;
    job->id = call_value(call, "id");
    job->batch = call_value(call, "batch");
    job->stream = call_has(call, "follow");
    if (call->after_dashes && !call_has(call, "language"))
        job->argv = call->operands;
    else if ((r = set_script(call, job, error)) < 0)
        return r;
    if (call_has(call, "interactive") && (r = read_stdin(job, error)) < 0)
        return r;
    if ((r = grading_options_add_cases(call, job, error)) < 0 ||
        (r = job_prepare(job, call->settings, error)) < 0)
        return r;
    *out = TAKE(job);
    return 0;
}

static int deliver(Call *call, const Result *result, Error *error) {
    if (call_has(call, "json"))
        print_json(result_to_json(result));
    else if (result->cases.count && result->run.status != STATUS_BUILD_FAILED)
        case_table_print(result);
    else
        as_program_print(result);

    const char *folder = call_value(call, "output-dir");
    if (folder || !call_has(call, "json")) {
        AUTO(large_data_clear) LargeData large = {.settings = call->settings};
        int r = collect_write(result, folder ? folder : OUTPUT_DIR, &large, error);
        if (r < 0)
            return r;
        if (!folder && result->files.count)
            say("collected files are in %s/", OUTPUT_DIR);
        if (call_has(call, "collect") && !result->files.count && result->run.status == STATUS_OK)
            say("--collect found no file");
    }
    return interrupt_signal() ? EXIT_SIGNAL_BASE + interrupt_signal()
                              : as_program_exit_code(result);
}

static int run(Call *call, Error *error) {
    bool local = call_has(call, "local");
    const char *batch = call_value(call, "batch");
    AUTO(job_free) Job *job = NULL;
    AUTO(result_free) Result *result = NULL;
    AUTO(local_verdicts_clear) LocalVerdicts verdicts = {call->settings};
    int r = make_job(call, &job, error);
    if (r < 0 || (local && batch && call_has(call, "id") &&
                  (r = local_verdicts_answer(&verdicts, job, &result, error)) < 0))
        return r;
    if (result)
        return deliver(call, result, error);

    AUTO(client_close) Client *client = NULL;
    if ((r = client_open(&client, call->settings, (ClientOptions){local, .one_at_a_time = true},
                         error)) < 0)
        return r;
    interrupt_catch();
    r = job->stream && !call_has(call, "json")
            ? follow_job(call, client, TAKE(job), &result, error)
            : client_run_and_wait(client, TAKE(job), &result, error);
    if (r < 0)
        return r;
    return deliver(call, result, error);
}

const Command command_run = {
    .name = "run",
    .operands = "SCRIPT [ARG...] | -- COMMAND...",
    .summary = "Run one script or command in a fresh jail",
    .details =
        "It behaves like the program itself: the same stdout, stderr and exit code. Options\n"
        "go before the script. Ctrl-C cancels the job. With --cases it prints a table and\n"
        "the score instead, and exits as the first case that did not pass.\n\n"
        "Other exit codes: 124 for a time limit, 125 for Mayfly's own failure or refusal,\n"
        "126 and 127 as in a shell, 128+N for signal N, and 137 for the memory limit.",
    .example = "mayfly run --memory 256m --file data.csv --collect '*.png' plot.py\n"
               "mayfly run --cases tests/ --timeout 2 solution.cpp\n"
               "echo hello | sudo mayfly run --local -i -- tr a-z A-Z",
    .options = {options, job_options, grading_options},
    .operands_min = 1,
    .operands_max = OPERANDS_ANY,
    .runs_program = true,
    .run = run,
};
