#include "worker/run/step/step.h"

#include <poll.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/clock.h"
#include "worker/run/judge/verdict.h"

enum { PROXY_PORT = 3128, FREE_SETUP_MS = 1000, SMALL_READ_BYTES = 1024, NAP_MS = 1 };

static const struct StepRole {
    const char *subject;
    const char *limits_field;
} roles[] = {
    [STEP_PROGRAM] = {"The program", "limits"},
    [STEP_SERVER] = {"The episode", "limits"},
    [STEP_CHECKER] = {"The checker", "checker.limits"},
    [STEP_BUILD] = {"The build", "build_limits"},
    [STEP_LAYER] = {"The build", "build_limits"},
};

/* A step while it runs. */
struct Running {
    StepContext *context;
    Step *step;
    RunResult *run;
    Arena arena;
    JailSpec spec;
    JailCommand command;
    Output output;
    Jail *jail;
    Proxy *proxy;
};

static bool fail(Running *running, Status status, const char *reason, const Error *error) {
    run_result_set(running->context->texts, running->run, status, reason, "%s.", error->text);
    return false;
}

static void describe_environment(Running *running) {
    const Step *step = running->step;
    Arena *arena = &running->arena;
    Variables variables = step->variables;
    variables.has_own_user = step->user != NULL;
    if (step->hosts.count > 0) {
        variables.offered = (Pairs){0};
        egress_add_environment(arena, &variables.offered, PROXY_PORT, step->hosts);
        FOR_EACH (variable, step->variables.offered)
            *LIST_ADD(arena, &variables.offered) = *variable;
    }
    running->command.env =
        environment_of(running->context, step->language, step->limits, &variables, arena);
    if (!step->warm)
        return;
    running->spec.warm_command = &running->command;
    running->spec.warm_tenant = step->warm_tenant;
    running->spec.warm_library = step->warm_library;
    running->spec.warm_env =
        environment_shared(running->context, step->language, step->limits, arena);
}

static void describe_jail(Running *running) {
    const StepContext *context = running->context;
    const Step *step = running->step;
    const Limits *limits = step->limits;
    int64_t timeout_ms = limits->timeout_ms.value;
    if (step->kind != STEP_LAYER && step->kind != STEP_SERVER)
        timeout_ms = MIN(timeout_ms, context->plan->total_timeout_ms - context->spent_ms);
    running->spec = (JailSpec){
        .image = context->image->is_host ? NULL : context->image->digest,
        .runtime = context->plan->runtime == RUNTIME_GVISOR ? JAIL_GVISOR : JAIL_NATIVE,
        .limits = {.timeout_ms = (uint64_t)timeout_ms,
                   .grace_ms = (uint64_t)timeout_ms * STEP_GRACE_FACTOR,
                   .cpu_time_ms = (uint64_t)long_or(limits->cpu_time_ms, 0),
                   .memory_bytes = (uint64_t)limits->memory_bytes.value,
                   .stack_bytes = (uint64_t)limits->stack_bytes.value,
                   .scratch_bytes = (uint64_t)limits->scratch_bytes.value,
                   .processes = (uint64_t)limits->processes.value,
                   .cpus = limits->cpus.value},
        .user = step->user,
        .starts_as_root = step->kind == STEP_SERVER, /* Each call chooses its user. */
        .disk_bytes = (uint64_t)long_or(limits->disk_bytes, 0),
        .files = step->files,
        .scratch_exec = step->scratch_exec,
        .lasting = step->kind == STEP_SERVER,
        .keep_scratch = step->keep_scratch,
        .build = step->build,
        .kept_build = step->kept_build,
        .layer = step->layer,
        .proxy_port = step->hosts.count > 0 ? PROXY_PORT : 0,
        .network = egress_describe_network(step->hosts),
    };
    running->command =
        (JailCommand){.argv = step->argv, .workdir = step->workdir, .stdio = {-1, -1, -1}};
    if (step->terminal)
        terminal_describe(step->terminal, &running->command);
    describe_environment(running);
}

static bool open_streams(Running *running) {
    StepContext *context = running->context;
    const Step *step = running->step;
    running->output = output_make(context_output_limit(context, step->limits),
                                  context->plan->secrets, step->check);
    if (step->kind == STEP_PROGRAM)
        running->output.trickle = context->trickle;
    if (step->terminal)
        return true;
    int *stdio = running->command.stdio;
    stdio[STDIN_FILENO] =
        step->input_fd ? *step->input_fd : context_open_content(context, step->input, running->run);
    if (stdio[STDIN_FILENO] < 0)
        return false;
    Error error;
    if (output_make_pipes(&running->output, &error) < 0)
        return fail(running, STATUS_ERROR, "host_failed", &error);
    memcpy(&stdio[STDOUT_FILENO], running->output.writing_ends, sizeof(int[2]));
    return true;
}

static bool start(Running *running) {
    StepContext *context = running->context;
    Error error;
    int code = jail_open(context->services->launcher, &running->spec, &running->jail, &error);
    if (code == 0)
        code = jail_exec(running->jail, &running->command, &error);
    if (code == -EINVAL || code == -E2BIG)
        return fail(running, STATUS_REJECTED, "cannot_start", &error);
    if (code == -ENOTSUP)
        return fail(running, STATUS_REJECTED, "runtime_unavailable", &error);
    if (code < 0)
        return fail(running, STATUS_ERROR, "jail_failed", &error);
    const Step *step = running->step;
    bool is_layer = step->kind == STEP_LAYER;
    if (!is_layer && !context->first_start_us)
        context->first_start_us = clock_steady_us();
    if (step->hosts.count == 0)
        return true;

    AUTO(close) int listener = jail_take_listener(running->jail);
    if (listener < 0) /* The jail ended before its command started, and its outcome says why. */
        return true;
    AUTO(close) int resolver = jail_take_resolver(running->jail);
    code = proxy_start(&running->proxy, context->services->egress, listener, resolver, step->hosts,
                       is_layer ? PROXY_FOR_INSTALL : PROXY_FOR_JOB, step->login, &error);
    return code == 0 || fail(running, STATUS_ERROR, "proxy_failed", &error);
}

/* Takes output until the jail ends. A child that holds a pipe open cannot prolong this. */
static void watch(Running *running) {
    enum { JAIL, CANCEL, OUT, ERR };
    struct pollfd fds[] = {
        [JAIL] = {jail_fd(running->jail), POLLIN},
        [CANCEL] = {running->context->cancel_fd, POLLIN},
        [OUT] = {running->output.pipes[0], POLLIN},
        [ERR] = {running->output.pipes[1], POLLIN},
    };
    while (!fds[JAIL].revents) {
        Trickle *trickle = running->output.trickle;
        if (poll(fds, COUNT_OF(fds), trickle && trickle_flush(trickle) ? TRICKLE_PAUSE_MS : -1) < 0)
            continue;
        size_t size = 0;
        for (int stream = 0; stream < 2; stream++)
            if (fds[OUT + stream].revents)
                size += output_read(&running->output, stream);
        if (fds[OUT].revents == POLLHUP) /* After a dialogue, which holds no writing end. */
            fds[OUT].fd = -1;
        /* Waking us for each line would cost a program that prints many more than the writes do. */
        if (size > 0 && size < SMALL_READ_BYTES)
            poll(fds, OUT, NAP_MS);
        if (fds[CANCEL].revents) {
            jail_kill(running->jail);
            fds[CANCEL].fd = -1;
        }
    }
}

/* Adds the step's connections to its list, and finds the first that was refused. */
static int finish_proxy(Running *running, const Connection **refused, Error *error) {
    Arena *texts = running->context->texts;
    Pairs secrets = running->context->plan->secrets;
    Connections *connections = running->step->connections;
    size_t first = connections->count;
    int code = proxy_finish(running->proxy, texts, connections, error);
    for (size_t i = first; i < connections->count; i++) {
        Connection *connection = &connections->items[i];
        connection->host = mask_copy(secrets, bytes_of(connection->host), texts).data;
        if (connection->reason)
            connection->reason = mask_copy(secrets, bytes_of(connection->reason), texts).data;
        if (!connection->allowed && !*refused)
            *refused = connection;
    }
    return code;
}

/* A job's files and limits decide how long its set-up takes, so a slow one counts against it. */
static int64_t spent_ms(const JailOutcome *outcome) {
    int64_t setup_ms = (int64_t)(outcome->setup_us / 1000);
    return verdict_charged_ms(outcome) + MAX(setup_ms - FREE_SETUP_MS, 0);
}

static void finish(Running *running) {
    StepContext *context = running->context;
    Step *step = running->step;
    RunResult *run = running->run;
    Evidence evidence = {
        .plan = context->plan,
        .language = step->language,
        .subject = roles[step->kind].subject,
        .limits_field = roles[step->kind].limits_field,
        .limits = step->limits,
        .command = step->argv.items[0],
        .workdir = step->workdir,
        .spec = &running->spec,
        .is_build = step->kind == STEP_BUILD || step->kind == STEP_LAYER,
        .quotable = step->kind == STEP_CHECKER ? step->input.bytes : (Bytes){0},
    };
    Error error;
    Error proxy_error;
    int code = jail_wait(running->jail, &evidence.outcome, &error);
    int proxy_code = running->proxy ? finish_proxy(running, &evidence.refused, &proxy_error) : 0;
    output_finish(&running->output, context->texts, run);
    context->output_kept += (int64_t)(run->out.kept.size + run->err.kept.size);
    if (code < 0) {
        fail(running, STATUS_ERROR, "jail_failed", &error);
        return;
    }
    if (step->check)
        check_finish(step->check, &evidence.mismatch);
    verdict_reach(&evidence, context->texts, run);
    if (step->kind != STEP_LAYER)
        context->spent_ms += spent_ms(&evidence.outcome);
    step->charged_ms = verdict_charged_ms(&evidence.outcome);
    step->waited_ms = run->wall_ms - step->charged_ms;
    step->ran_warm = evidence.outcome.warm;
    if (proxy_code < 0)
        fail(running, STATUS_ERROR, "proxy_failed", &proxy_error);
}

static bool may_start(StepContext *context, const Step *step, RunResult *run) {
    if (context_is_cancelled(context))
        run_result_set(context->texts, run, STATUS_CANCELLED, "cancelled",
                       "The job was cancelled.");
    else if (step->kind != STEP_LAYER && context->spent_ms >= context->plan->total_timeout_ms)
        verdict_out_of_total_time(context->plan, context->texts, run);
    else
        return true;
    return false;
}

static void running_free(Running *running) {
    if (running->jail)
        jail_close(running->jail);
    if (running->proxy)
        proxy_free(running->proxy);
    output_close(&running->output);
    arena_clear(&running->arena);
    free(running);
}

DEFINE_AUTO(Running, running_free)

Running *step_start(StepContext *context, Step *step, RunResult *run) {
    if (!may_start(context, step, run))
        return NULL;
    AUTO(running_free) Running *running = xcalloc(1, sizeof *running);
    *running = (Running){context, step, run};
    describe_jail(running);
    bool started = open_streams(running) && start(running);
    if (!step->input_fd)
        fd_close(&running->command.stdio[STDIN_FILENO]);
    return started ? TAKE(running) : NULL;
}

void step_join(Running *running, Party *party) {
    party->jail = running->jail;
    party->output = &running->output;
}

Jail *step_finish(Running *running) {
    const RunTerminal *terminal = running->step->terminal;
    if (terminal)
        terminal_relay(terminal, running->jail, running->context->cancel_fd, &running->output);
    else
        watch(running);
    finish(running);
    Jail *jail = TAKE(running->jail);
    running_free(running);
    return jail;
}

Jail *step_run(StepContext *context, Step *step, RunResult *run) {
    Running *running = step_start(context, step, run);
    return running ? step_finish(running) : NULL;
}
