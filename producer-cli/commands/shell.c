#include <event2/event.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "common/base/text.h"
#include "common/store/image/image.h"
#include "producer-cli/client/batch/batch.h"
#include "producer-cli/client/records/history.h"
#include "producer-cli/client/records/local_audit.h"
#include "producer-cli/commands/frame/job_options.h"
#include "producer-cli/commands/output/as_program.h"
#include "worker/run/executor.h"

enum { DEFAULT_TIMEOUT_MS = 15 * 60 * 1000 };

static const Option options[] = {
    {"batch", "NAME", "The batch of the job to start from (default: its latest run)"},
    {"local", NULL, "Find that job in this machine's audit file, not in Kafka"},
    {0},
};

static const char *shell_command[] = {
    "/bin/sh", "-c", "command -v bash >/dev/null && exec bash --norc -i; exec sh -i"};

/* The fields of a job that shape its jail, as opposed to its identity, input and scoring. */
static const char *const inherited_fields[] = {
    "session",    "language",     "code",          "files",    "env",      "secrets",
    "untrusted",  "scratch_exec", "allow_hosts",   "lockfile", "snapshot", "build_limits",
    "build_args", "user",         "writable_root", "workdir",
};

/* The very image that the job had, if this machine still has it. */
static const char *image_of(const Settings *settings, const Audit *audit) {
    AUTO(image_free) Image *image = NULL;
    if (!audit->image_digest)
        return audit->job->image;
    if (image_resolve(settings->state_dir, audit->image_digest, &image, &(Error){0}) == 0)
        return image->is_host ? IMAGE_HOST : audit->image_digest;
    say("this machine lacks the job's exact image, so it uses its own %s", audit->policy.image);
    return audit->policy.image;
}

static int inherit(Call *call, json_t *fields, Error *error) {
    const char *id = call->operands.items[0];
    AUTO(audit_free) Audit *audit = NULL;
    int r = history_find_audit(call->settings, call_has(call, "local"), call_value(call, "batch"),
                               id, &audit, error);
    if (r < 0)
        return r;
    if (!audit->job)
        return error_set(error, -EINVAL, "the audit record of %s holds no job", id);

    json_auto_t *job = job_to_json(audit->job);
    for (size_t i = 0; i < COUNT_OF(inherited_fields); i++)
        json_object_set(fields, inherited_fields[i], json_object_get(job, inherited_fields[i]));
    audit->limits.timeout_ms = (MaybeLong){0};
    json_object_set_new(fields, "limits", limits_to_json(&audit->limits));
    json_object_set_new(fields, "runtime", json_string(runtime_name(audit->policy.runtime)));
    json_object_set_new(fields, "image", json_string(image_of(call->settings, audit)));
    return 0;
}

static void adapt_to_shell(Job *job, const Call *call) {
    const Settings *settings = call->settings;
    job->snapshot.save = false;
    if (!job->language)
        job->argv = (Strings){shell_command, COUNT_OF(shell_command)};
    if (!job->limits.timeout_ms.set)
        job->limits.timeout_ms =
            some_long(settings->max_timeout_ms < DEFAULT_TIMEOUT_MS ? settings->max_timeout_ms
                                                                    : DEFAULT_TIMEOUT_MS);
    /* Ten seconds are no use to a person. Any other excess keeps the flag, and is refused. */
    if (job->untrusted && !job->allow_hosts.count && !job->secrets.count && !job->lockfile.text) {
        job->untrusted = false;
        if (!settings->untrusted_native && !call_has(call, "runtime"))
            job->runtime = RUNTIME_GVISOR;
    }
    if (!pairs_find(job->env, "TERM")) {
        Pairs env = {0};
        FOR_EACH (variable, job->env)
            *LIST_ADD(&job->arena, &env) = *variable;
        *LIST_ADD(&job->arena, &env) = (Pair){"TERM", "xterm"};
        job->env = env;
    }
}

static int make_job(Call *call, Job **job, Error *error) {
    json_auto_t *fields = json_object();
    int r = call->operands.count ? inherit(call, fields, error) : 0;
    if (r < 0 || (r = job_options_apply(call, fields, error)) < 0 ||
        (r = job_from_json(fields, job, error)) < 0)
        return r;
    adapt_to_shell(*job, call);
    if ((*job)->runtime == RUNTIME_GVISOR)
        return error_set(error, -ENOTSUP,
                         "a shell cannot run under gVisor; to open it in the native jail instead, "
                         "add --runtime native");
    return job_prepare(*job, call->settings, error);
}

static void on_done(UNUSED Run *run, void *base) {
    event_base_loopbreak(base);
}

static void on_signal(UNUSED evutil_socket_t fd, UNUSED short events, void *run) {
    run_cancel(run, "cancelled", "The shell was ended by a signal.");
}

/* Blocks the signals, so that they arrive only here. The list ends with 0. */
static int open_signals(const int *numbers) {
    sigset_t signals;
    sigemptyset(&signals);
    for (; *numbers; numbers++)
        sigaddset(&signals, *numbers);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

static int converse(Run *run, struct event_base *base, Error *error) {
    AUTO(close) int resize_fd = open_signals((const int[]){SIGWINCH, 0});
    AUTO(close) int stop_fd = open_signals((const int[]){SIGINT, SIGTERM, SIGHUP, SIGQUIT, 0});
    if (resize_fd < 0 || stop_fd < 0)
        return error_errno(error, "cannot watch for signals");
    RunTerminal terminal = {
        STDIN_FILENO, STDOUT_FILENO, resize_fd, {shell_command, COUNT_OF(shell_command)}};
    struct event *stop = event_new(base, stop_fd, EV_READ, on_signal, run);
    event_add(stop, NULL);
    run_use_terminal(run, &terminal);
    run_admit(run, NULL);
    run_start(run, on_done, base);
    event_base_dispatch(base);
    event_free(stop);
    return 0;
}

static int conclude(Audit *audit, LocalAudit *file, Error *error) {
    Result *result = audit->result;
    result->attempt = audit->started_ms.set;
    result->worker = "local";
    audit->submitted_ms = audit->started_ms;
    audit->shell = true;
    int r = local_audit_append(file, audit, error);
    if (r < 0)
        return r;
    if (result->run.status == STATUS_TIMEOUT)
        say("the shell reached its time limit of %s; see --timeout",
            duration_text(audit->limits.timeout_ms.value).text);
    else if (result->run.status != STATUS_OK && result->run.status != STATUS_FAILED)
        say("%s: %s", status_name(result->run.status), result->run.message);
    say("for the record of this shell: mayfly show --local %s", result->id);
    return as_program_exit_code(result);
}

DEFINE_AUTO(struct event_base, event_base_free)

static int open_shell(const Settings *settings, const Job *job, LocalAudit *file, Error *error) {
    AUTO(event_base_free) struct event_base *base = NULL;
    AUTO(executor_free) Executor *executor = NULL;
    int r = executor_new(&executor, settings, error);
    if (r < 0)
        return r;
    base = event_base_new();
    executor_attach(executor, base, NULL, NULL);
    AUTO(run_free) Run *run = run_new(executor, job);
    if (!run_is_done(run) && (r = converse(run, base, error)) < 0)
        return r;
    return conclude(run_audit(run), file, error);
}

static int try_shell(Call *call, Error *error) {
    if (!isatty(STDIN_FILENO))
        return error_set(error, -ENOTTY,
                         "a shell needs a terminal; for a script, use: mayfly run -i -- sh");
    if (call_has(call, "batch") && !call->operands.count)
        return error_set(error, -EINVAL, "--batch needs the ID of a job in that batch");
    AUTO(job_free) Job *job = NULL;
    LocalAudit file;
    int r = make_job(call, &job, error);
    if (r < 0 || (r = local_audit_open(&file, call->settings, error)) < 0)
        return r;
    call->settings->spare_jails = 0;
    r = open_shell(call->settings, job, &file, error);
    local_audit_close(&file);
    return r;
}

/* Lower exit codes are the shell's own. */
static int shell(Call *call, Error *error) {
    int r = try_shell(call, error);
    if (r < 0)
        say("%s", error->text);
    return r < 0 ? EXIT_MAYFLY : r;
}

const Command command_shell = {
    .name = "shell",
    .operands = "[ID]",
    .summary = "Open a shell under a job's restrictions, on this machine",
    .details = "It needs root. With an ID, the jail has that job's image, files, code, variables\n"
               "and limits, and options change them. Here --timeout is 15m by default. What the\n"
               "terminal shows goes into this machine's audit file.",
    .example = "sudo mayfly shell --memory 128m --file data.csv\n"
               "sudo mayfly shell --batch nightly HumanEval/32",
    .options = {options, job_options},
    .operands_max = 1,
    .run = shell,
};
