#include "worker/run/step/step.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "worker/run/judge/verdict.h"
#include "worker/run/step/inputs.h"
#include "worker/run/step/output.h"
#include "worker/run/step/terminal.h"

enum { PROXY_PORT = 3128, FREE_SETUP_MS = 1000 };

/* A step while it runs. */
typedef struct Running {
    Task *task;
    const Step *step;
    RunResult *run;
    Arena arena;
    JailSpec spec;
    Output output;
    Jail *jail;
    Proxy *proxy;
} Running;

static bool fail(Running *running, Status status, const char *reason, const Error *error) {
    run_result_set(&running->task->result->arena, running->run, status, reason, "%s.", error->text);
    return false;
}

/* Why the step cannot start from a warm interpreter, or NULL if it may. */
static const char *cold_reason(const Task *task) {
    if (task->job->untrusted)
        return "untrusted jobs are never warm";
    if (task->plan.runtime != RUNTIME_NATIVE)
        return "only the native runtime starts warm";
    if (!task->plan.language || !text_equal(task->plan.language->name, "python") || task->terminal)
        return "only Python code starts warm";
    return NULL;
}

static void describe_environment(Running *running) {
    const Task *task = running->task;
    const Step *step = running->step;
    Arena *arena = &running->arena;
    Pairs env = inputs_base_environment(task, step->limits, arena);
    if (step->kind == STEP_PROGRAM && task->job->warm && !cold_reason(task))
        running->spec.warm_env = environment_strings(env, arena);
    if (step->hosts.count > 0) {
        Pairs proxy = {0};
        egress_add_environment(arena, &proxy, PROXY_PORT, step->hosts);
        environment_merge(&env, proxy, arena);
    }
    if (step->kind != STEP_LAYER) {
        environment_merge(&env, task->job->env, arena);
        environment_merge(&env, task->packages_env, arena);
    }
    environment_merge(&env, step->env, arena);
    if (step->kind == STEP_PROGRAM)
        environment_merge(&env, task->plan.secrets, arena);
    running->spec.env = environment_strings(env, arena);
}

static void describe_jail(Running *running) {
    const Task *task = running->task;
    const Step *step = running->step;
    const Limits *limits = step->limits;
    int64_t timeout_ms = task->plan.total_timeout_ms - task->spent_ms;
    if (step->kind == STEP_LAYER || timeout_ms > limits->timeout_ms.value)
        timeout_ms = limits->timeout_ms.value;
    running->spec = (JailSpec){
        .image = task->image->is_host ? NULL : task->image->digest,
        .runtime = task->plan.runtime == RUNTIME_GVISOR ? JAIL_GVISOR : JAIL_NATIVE,
        .limits = {.timeout_ms = (uint64_t)timeout_ms,
                   .grace_ms = (uint64_t)timeout_ms * STEP_GRACE_FACTOR,
                   .cpu_time_ms = (uint64_t)long_or(limits->cpu_time_ms, 0),
                   .memory_bytes = (uint64_t)limits->memory_bytes.value,
                   .scratch_bytes = (uint64_t)limits->scratch_bytes.value,
                   .processes = (uint64_t)limits->processes.value,
                   .cpus = limits->cpus.value},
        .argv = step->argv,
        .stdio = {-1, -1, -1},
        .files = step->files,
        .scratch_exec = step->kind != STEP_PROGRAM || task->job->scratch_exec,
        .keep_scratch = step->keep_scratch,
        .build = task->build,
        .layer = step->layer,
        .proxy_port = step->hosts.count > 0 ? PROXY_PORT : 0,
        .network = egress_describe_network(step->hosts),
    };
    if (task->terminal && step->kind == STEP_PROGRAM)
        terminal_describe(task->terminal, &running->spec);
    describe_environment(running);
}

static bool open_streams(Running *running) {
    Task *task = running->task;
    int *stdio = running->spec.stdio;
    if (!output_open(&running->output, task, running->step, running->run))
        return false;
    if (running->spec.terminal)
        return true;
    if ((stdio[0] = inputs_open(task, running->step->input, running->run)) < 0)
        return false;
    Error error;
    if (output_make_pipes(&running->output, &error) < 0)
        return fail(running, STATUS_ERROR, "host_failed", &error);
    memcpy(&stdio[STDOUT_FILENO], running->output.writing_ends, sizeof(int[2]));
    return true;
}

static bool start(Running *running) {
    Task *task = running->task;
    Error error;
    int code = jail_start(task->host->launcher, &running->spec, &running->jail, &error);
    if (code == -EINVAL || code == -E2BIG)
        return fail(running, STATUS_REJECTED, "cannot_start", &error);
    if (code == -ENOTSUP)
        return fail(running, STATUS_REJECTED, "runtime_unavailable", &error);
    if (code < 0)
        return fail(running, STATUS_ERROR, "jail_failed", &error);
    const Step *step = running->step;
    bool is_layer = step->kind == STEP_LAYER;
    if (!is_layer && !task->report.program_started) {
        task->report.setup_us = clock_steady_us() - task->started_us;
        task->report.program_started = true;
    }
    if (!running->spec.proxy_port)
        return true;

    AUTO(close) int listener = jail_take_listener(running->jail);
    if (listener < 0) /* The jail ended before its command started, and its outcome says why. */
        return true;
    AUTO(close) int resolver = jail_take_resolver(running->jail);
    code = proxy_start(&running->proxy, task->host->egress, listener, resolver, step->hosts,
                       is_layer ? PROXY_FOR_INSTALL : PROXY_FOR_JOB, &error);
    return code == 0 || fail(running, STATUS_ERROR, "proxy_failed", &error);
}

/* Takes output until the jail ends. A child that holds a pipe open cannot prolong this. */
static void watch(Running *running) {
    enum { OUT, ERR, JAIL, CANCEL };
    struct pollfd fds[] = {
        [OUT] = {running->output.pipes[OUT], POLLIN},
        [ERR] = {running->output.pipes[ERR], POLLIN},
        [JAIL] = {jail_fd(running->jail), POLLIN},
        [CANCEL] = {running->task->cancel_fd, POLLIN},
    };
    while (!fds[JAIL].revents) {
        if (poll(fds, COUNT_OF(fds), -1) < 0)
            continue;
        for (int stream = OUT; stream <= ERR; stream++)
            if (fds[stream].revents)
                output_read(&running->output, stream);
        if (fds[CANCEL].revents) {
            jail_kill(running->jail);
            fds[CANCEL].fd = -1;
        }
    }
}

/* Adds the step's connections to its list, and finds the first that was refused. */
static int finish_proxy(Running *running, const Connection **refused, Error *error) {
    Result *result = running->task->result;
    Pairs secrets = running->task->plan.secrets;
    Connections *connections = running->step->connections;
    size_t first = connections->count;
    int code = proxy_finish(running->proxy, &result->arena, connections, error);
    for (size_t i = first; i < connections->count; i++) {
        Connection *connection = &connections->items[i];
        connection->host = mask_copy(secrets, bytes_of(connection->host), &result->arena).data;
        if (connection->reason)
            connection->reason =
                mask_copy(secrets, bytes_of(connection->reason), &result->arena).data;
        if (!connection->allowed && !*refused)
            *refused = connection;
    }
    return code;
}

static void note_warmth(Task *task, bool warm) {
    if (warm) {
        task->result->warm = !task->result->cold_reason;
        return;
    }
    const char *reason = cold_reason(task);
    task->result->warm = false;
    task->result->cold_reason =
        reason ? reason
               : "no warm interpreter suits this job's image, files, variables or packages";
}

/* A job's files and limits decide how long its set-up takes, so a slow one counts against it. */
static int64_t spent_ms(const JailOutcome *outcome) {
    int64_t setup_ms = (int64_t)(outcome->setup_us / 1000);
    return verdict_charged_ms(outcome) + (setup_ms > FREE_SETUP_MS ? setup_ms - FREE_SETUP_MS : 0);
}

static void finish(Running *running) {
    Task *task = running->task;
    Evidence evidence = {
        .job = task->job,
        .is_build = running->step->kind != STEP_PROGRAM,
        .command = running->step->argv.items[0],
        .limits = running->step->limits,
        .timeout_ms = (int64_t)running->spec.limits.timeout_ms,
        .plan = &task->plan,
    };
    Error error;
    Error proxy_error;
    int code = jail_wait(running->jail, &evidence.outcome, &error);
    int proxy_code = running->proxy ? finish_proxy(running, &evidence.refused, &proxy_error) : 0;
    output_finish(&running->output, &task->result->arena, running->run, &evidence.mismatch);
    task->output_kept += (int64_t)(running->run->out.kept.size + running->run->err.kept.size);
    if (code < 0) {
        fail(running, STATUS_ERROR, "jail_failed", &error);
        return;
    }
    verdict_reach(&evidence, &task->result->arena, running->run);
    if (running->step->kind != STEP_LAYER)
        task->spent_ms += spent_ms(&evidence.outcome);
    if (task->job->warm && running->step->kind == STEP_PROGRAM)
        note_warmth(task, evidence.outcome.warm);
    if (proxy_code < 0)
        fail(running, STATUS_ERROR, "proxy_failed", &proxy_error);
}

Jail *step_run(Task *task, const Step *step, RunResult *run) {
    Running running = {.task = task, .step = step, .run = run};
    if (task_is_cancelled(task)) {
        run_result_set(&task->result->arena, run, STATUS_CANCELLED, "cancelled",
                       "The job was cancelled.");
        return NULL;
    }
    describe_jail(&running);
    bool started = open_streams(&running) && start(&running);
    fd_close(&running.spec.stdio[STDIN_FILENO]);
    if (started) {
        if (running.spec.terminal)
            terminal_relay(task->terminal, running.jail, task->cancel_fd, &running.output);
        else
            watch(&running);
        finish(&running);
    } else if (running.jail) {
        jail_free(TAKE(running.jail));
    }
    if (running.proxy)
        proxy_free(running.proxy);
    output_close(&running.output);
    arena_clear(&running.arena);
    return running.jail;
}
