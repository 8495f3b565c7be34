#include "worker/run/judge/verdict.h"

#include <inttypes.h>
#include <string.h>
#include <sys/wait.h>

enum {
    ADVICE_WINDOW_BYTES = 8192, /* How much of the end of each stream is searched for symptoms. */
    FAIR_SHARE_PERCENT = 90,    /* A timeout stands if the job had this much of its time. */
    SHELL_CANNOT_EXECUTE = 126,
    SHELL_NOT_FOUND = 127,
};

/* What common runtimes print when they meet one of the jail's walls. */
static const char *const no_network[] = {"Network is unreachable",
                                         "network is unreachable",
                                         "ENETUNREACH",
                                         "EAI_AGAIN",
                                         "ENOTFOUND",
                                         "in name resolution",
                                         "Could not resolve host",
                                         "UnknownHostException",
                                         "gaierror",
                                         NULL};
static const char *const no_exec[] = {"failed to map segment", "Permission denied: './",
                                      "Permission denied: '/tmp/", "Permission denied: '/scratch/",
                                      NULL};
static const char *const no_space[] = {"No space left on device", "no space left on device", NULL};
static const char *const read_only[] = {"Read-only file system", "read-only file system", NULL};
static const char *const no_module[] = {"ModuleNotFoundError", "Cannot find module", NULL};
static const char *const no_heap[] = {"java.lang.OutOfMemoryError", "heap out of memory", NULL};

static bool printed(const RunResult *run, const char *const *symptoms) {
    const Bytes streams[] = {run->err.kept, run->out.kept};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        size_t size = streams[i].size < ADVICE_WINDOW_BYTES ? streams[i].size : ADVICE_WINDOW_BYTES;
        for (const char *const *symptom = symptoms; size > 0 && *symptom; symptom++)
            if (memmem(streams[i].data + streams[i].size - size, size, *symptom, strlen(*symptom)))
                return true;
    }
    return false;
}

/* The read-only input that the last "Permission denied" is about, or NULL. */
static const JobFile *denied_input(const Job *job, const RunResult *run) {
    Bytes text = run->err.kept;
    size_t size = text.size < ADVICE_WINDOW_BYTES ? text.size : ADVICE_WINDOW_BYTES;
    AUTO(free)
    char *tail = xasprintf("%.*s", (int)size, size > 0 ? text.data + text.size - size : "");
    const char *denial = NULL;
    char *rest = tail;
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (strcasestr(line, "permission denied"))
            denial = line;
    if (!denial)
        return NULL;
    FOR_EACH (file, job->files)
        for (const char *at = denial; !file->writable && (at = strstr(at, file->path)); at++)
            if ((at == denial || strchr(" '\"/", at[-1])) &&
                strchr(":'\" ", at[strlen(file->path)]))
                return file;
    return NULL;
}

static const char *limits_field(const Evidence *evidence) {
    return evidence->is_build ? "build_limits" : "limits";
}

static const char *subject(const Evidence *evidence) {
    return evidence->is_build ? "The build" : "The program";
}

static const char *limit_advice(const Evidence *evidence, Arena *arena, const RunResult *run) {
    const Limits *limits = evidence->limits;
    const char *field = limits_field(evidence);
    if (evidence->outcome.hit_processes)
        return arena_printf(arena,
                            "; it reached its limit of %" PRId64
                            " processes and threads, so start fewer or raise %s.processes",
                            limits->processes.value, field);
    if (evidence->outcome.hit_scratch || printed(run, no_space))
        return arena_printf(
            arena, "; it filled its %s of scratch space, so write less or raise %s.scratch",
            size_text(limits->scratch_bytes.value).text, field);
    if (printed(run, no_heap))
        return arena_printf(arena, "; its heap is sized to fit %s of memory, so raise %s.memory",
                            size_text(limits->memory_bytes.value).text, field);
    return NULL;
}

/* The end of a sentence about a failure: what to change, where the jail may be the cause. */
static const char *advice(const Evidence *evidence, Arena *arena, const RunResult *run) {
    const Job *job = evidence->job;
    const char *about_limits = limit_advice(evidence, arena, run);
    if (about_limits || evidence->is_build)
        return about_limits ? about_limits : "";
    if (evidence->refused)
        return arena_printf(arena, "; the proxy refused %s:%" PRId64 " (%s)",
                            evidence->refused->host, evidence->refused->port,
                            evidence->refused->reason ? evidence->refused->reason : "not allowed");
    if (printed(run, no_network))
        return job->allow_hosts.count > 0
                   ? "; the network is off except through the proxy named in https_proxy"
                   : "; the network is off, unless the job lists a host in allow_hosts";
    const JobFile *input = denied_input(job, run);
    if (input)
        return arena_printf(arena,
                            "; %s is a read-only input, so mark it writable to change it, or "
                            "executable to run it",
                            input->path);
    if (!job->scratch_exec &&
        (long_or(run->exit_code, 0) == SHELL_CANNOT_EXECUTE || printed(run, no_exec)))
        return "; scratch is noexec, so set scratch_exec to run a file from there";
    if (printed(run, read_only))
        return "; only /scratch, /tmp and $HOME can be written, and an input only if it is marked "
               "writable";
    if (printed(run, no_module))
        return "; a module is missing, so add it to files or a lockfile, or choose another image";
    return "";
}

static void judge_success(const Evidence *evidence, Arena *arena, RunResult *run) {
    if (evidence->mismatch.marker_missing)
        run_result_set(arena, run, STATUS_WRONG_ANSWER, "end_marker_missing",
                       "The program exited with code 0, but its output does not end with the "
                       "job's end_marker, so it stopped early.");
    else if (evidence->mismatch.differs)
        run_result_set(arena, run, STATUS_WRONG_ANSWER, "output_differs", "The output %s.",
                       evidence->mismatch.difference.text);
    else
        run_result_set(arena, run, STATUS_OK, "ok", "%s exited with code 0.", subject(evidence));
}

static void judge_exit(const Evidence *evidence, Arena *arena, RunResult *run) {
    int status = evidence->outcome.wait_status;
    if (WIFSIGNALED(status)) {
        const char *name = sigabbrev_np(WTERMSIG(status));
        run->signal = some_long(WTERMSIG(status));
        run_result_set(arena, run, STATUS_SIGNALED, "signal",
                       "%s was killed by signal %d (%s%s)%s.", subject(evidence), WTERMSIG(status),
                       name ? "SIG" : "real-time", name ? name : "", advice(evidence, arena, run));
        return;
    }
    run->exit_code = some_long(WEXITSTATUS(status));
    if (run->exit_code.value == 0)
        judge_success(evidence, arena, run);
    else if (evidence->is_build && evidence->plan->builds &&
             run->exit_code.value == SHELL_NOT_FOUND)
        run_result_set(arena, run, STATUS_REJECTED, "language_unavailable",
                       "Image %s lacks the compiler for %s; choose an image that has it.",
                       evidence->plan->image, evidence->plan->language->name);
    else
        run_result_set(arena, run, STATUS_FAILED, "exit_code", "%s exited with code %d%s.",
                       subject(evidence), WEXITSTATUS(status), advice(evidence, arena, run));
}

static void judge_failed_exec(const Evidence *evidence, Arena *arena, RunResult *run) {
    int cause = evidence->outcome.failure_errno;
    const char *command = evidence->command;
    if (cause == ENOENT || cause == ENOTDIR)
        run_result_set(arena, run, STATUS_REJECTED,
                       evidence->plan->language ? "language_unavailable" : "command_not_found",
                       "Image %s has no command \"%s\"%s; check the name, or choose another image.",
                       evidence->plan->image, command,
                       strchr(command, ' ')   ? " (argv is not split as a shell would split it)"
                       : strchr(command, '/') ? ", or not the interpreter that it names"
                                              : "");
    else if (cause == ENOMEM || cause == EAGAIN || cause == ENFILE)
        run_result_set(arena, run, STATUS_ERROR, "host_failed",
                       "The host could not start \"%s\": %s.", command, strerrordesc_np(cause));
    else
        run_result_set(arena, run, STATUS_REJECTED, "command_not_executable",
                       "\"%s\" cannot be executed: %s%s.", command, strerrordesc_np(cause),
                       cause == EACCES ? "; an input must be marked executable, and a writable one "
                                         "needs scratch_exec too, as scratch is noexec"
                                       : "");
}

static void judge_failed_files(const Evidence *evidence, Arena *arena, RunResult *run) {
    int cause = evidence->outcome.failure_errno;
    if (cause == ENOSPC)
        run_result_set(arena, run, STATUS_REJECTED, "files_too_large",
                       "The job's files do not fit in %s of scratch space; raise %s.scratch.",
                       size_text(evidence->limits->scratch_bytes.value).text,
                       limits_field(evidence));
    else
        run_result_set(arena, run, STATUS_REJECTED, "files_unusable",
                       "The job's files cannot be laid out: %s; check their paths.",
                       strerrordesc_np(cause));
}

int64_t verdict_charged_ms(const JailOutcome *outcome) {
    uint64_t waited_us = outcome->cpu_wait_us;
    return waited_us < outcome->wall_us ? (int64_t)((outcome->wall_us - waited_us) / 1000) : 0;
}

void verdict_out_of_total_time(const Plan *plan, Arena *arena, RunResult *run) {
    if (!strings_contain(run->limits_hit, "timeout"))
        *LIST_ADD(arena, &run->limits_hit) = "timeout";
    run_result_set(arena, run, STATUS_TIMEOUT, "total_timeout",
                   "The job as a whole ran past its total_timeout of %s; make it faster or raise "
                   "total_timeout.",
                   duration_text(plan->total_timeout_ms).text);
}

static void judge_timeout(const Evidence *evidence, Arena *arena, RunResult *run) {
    int64_t charged_ms = verdict_charged_ms(&evidence->outcome);
    if (evidence->outcome.cpu_wait_us > 0 &&
        (charged_ms + 1) * 100 < evidence->timeout_ms * FAIR_SHARE_PERCENT) {
        run_result_set(arena, run, STATUS_ERROR, "cpu_starved",
                       "The host was so busy that the job got only %s of its %s; this says nothing "
                       "about the program.",
                       duration_text(charged_ms).text, duration_text(evidence->timeout_ms).text);
    } else if (evidence->timeout_ms < evidence->limits->timeout_ms.value) {
        verdict_out_of_total_time(evidence->plan, arena, run);
    } else {
        const char *more = advice(evidence, arena, run);
        *LIST_ADD(arena, &run->limits_hit) = "timeout";
        run_result_set(arena, run, STATUS_TIMEOUT, "timeout",
                       "%s was stopped at its timeout of %s; make it faster or raise %s.timeout%s.",
                       subject(evidence), duration_text(evidence->timeout_ms).text,
                       limits_field(evidence), more);
    }
}

static void judge_end(const Evidence *evidence, Arena *arena, RunResult *run) {
    const Limits *limits = evidence->limits;
    switch (evidence->outcome.end) {
    case JAIL_EXITED:
        judge_exit(evidence, arena, run);
        break;
    case JAIL_EXEC_FAILED:
        judge_failed_exec(evidence, arena, run);
        break;
    case JAIL_FILES_FAILED:
        judge_failed_files(evidence, arena, run);
        break;
    case JAIL_TIMEOUT:
        judge_timeout(evidence, arena, run);
        break;
    case JAIL_CPU_LIMIT:
        *LIST_ADD(arena, &run->limits_hit) = "cpu_time";
        run_result_set(arena, run, STATUS_CPU_LIMIT, "cpu_limit",
                       "%s used up its %s of CPU time; make it faster or raise %s.cpu_time.",
                       subject(evidence), duration_text(limits->cpu_time_ms.value).text,
                       limits_field(evidence));
        break;
    case JAIL_MEMORY_LIMIT:
        *LIST_ADD(arena, &run->limits_hit) = "memory";
        run_result_set(arena, run, STATUS_MEMORY_LIMIT, "memory_limit",
                       "%s needed more than its %s of memory, which includes its scratch files; "
                       "use less or raise %s.memory.",
                       subject(evidence), size_text(limits->memory_bytes.value).text,
                       limits_field(evidence));
        break;
    case JAIL_HOST_OOM:
        run_result_set(arena, run, STATUS_ERROR, "host_out_of_memory",
                       "The host ran out of memory while the job was within its limit.");
        break;
    case JAIL_KILLED:
        run_result_set(arena, run, STATUS_CANCELLED, "cancelled", "The job was cancelled.");
        break;
    }
}

void verdict_reach(const Evidence *evidence, Arena *arena, RunResult *run) {
    const JailOutcome *outcome = &evidence->outcome;
    run->wall_ms = (int64_t)(outcome->wall_us / 1000);
    run->cpu_ms = (int64_t)(outcome->cpu_us / 1000);
    run->peak_memory_bytes = (int64_t)outcome->peak_memory_bytes;
    judge_end(evidence, arena, run);
    if (outcome->hit_processes)
        *LIST_ADD(arena, &run->limits_hit) = "processes";
    if (outcome->hit_scratch)
        *LIST_ADD(arena, &run->limits_hit) = "scratch";
    if (run->out.truncated || run->err.truncated)
        *LIST_ADD(arena, &run->limits_hit) = "output";
}
