#include "worker/run/judge/verdict.h"

#include <string.h>
#include <sys/wait.h>

#include "common/base/text.h"
#include "worker/run/judge/advice.h"

enum { FAIR_SHARE_PERCENT = 90 }; /* A timeout stands if the job had this much of its time. */

static void judge_memory(const Evidence *evidence, Arena *arena, RunResult *run) {
    *LIST_ADD(arena, &run->limits_hit) = "memory";
    if (evidence->outcome.hit_locks) {
        run_result_set(arena, run, STATUS_MEMORY_LIMIT, "memory_limit",
                       "%s held more than %d byte-range locks, which take the kernel's memory; "
                       "hold fewer at a time.",
                       evidence->subject, JAIL_LOCKS_MAX);
        return;
    }
    run_result_set(arena, run, STATUS_MEMORY_LIMIT, "memory_limit",
                   "%s needed more than its %s of memory, which includes its scratch files; use "
                   "less or raise %s.memory.",
                   evidence->subject, size_text(evidence->limits->memory_bytes.value).text,
                   evidence->limits_field);
}

static void judge_success(const Evidence *evidence, Arena *arena, RunResult *run) {
    const Mismatch *mismatch = &evidence->mismatch;
    const char *advice = advice_on_success(evidence, run, arena);
    if (mismatch->reason)
        run_result_set(arena, run, STATUS_WRONG_ANSWER, mismatch->reason, "%s%s.",
                       mismatch->sentence.text, advice);
    else
        run_result_set(arena, run, STATUS_OK, "ok", "%s exited with code 0%s.", evidence->subject,
                       advice);
}

static void judge_exit(const Evidence *evidence, Arena *arena, RunResult *run) {
    int status = evidence->outcome.wait_status;
    /* A runtime that knows the limit gives up by itself, before the kernel has to stop it. */
    if ((status != 0 || evidence->mismatch.reason) && evidence->language &&
        language_ran_out_of_memory(evidence->language, run->err.kept, evidence->quotable)) {
        judge_memory(evidence, arena, run);
        return;
    }
    if (WIFSIGNALED(status)) {
        const char *name = sigabbrev_np(WTERMSIG(status));
        run->signal = some_long(WTERMSIG(status));
        run_result_set(arena, run, STATUS_SIGNALED, "signal",
                       "%s was killed by signal %d (%s%s)%s.", evidence->subject, WTERMSIG(status),
                       name ? "SIG" : "real-time", name ? name : "",
                       advice_on_failure(evidence, run, arena));
        return;
    }
    run->exit_code = some_long(WEXITSTATUS(status));
    if (run->exit_code.value == 0)
        judge_success(evidence, arena, run);
    else
        run_result_set(arena, run, STATUS_FAILED, "exit_code", "%s exited with code %d%s.",
                       evidence->subject, WEXITSTATUS(status),
                       advice_on_failure(evidence, run, arena));
}

static void judge_failed_exec(const Evidence *evidence, Arena *arena, RunResult *run) {
    int cause = evidence->outcome.failure_errno;
    const char *command = evidence->command;
    bool was_built = text_starts_with(command, JAIL_BUILD "/");
    if (evidence->outcome.bad_workdir)
        run_result_set(arena, run, STATUS_REJECTED, "workdir_unusable",
                       "The working directory %s cannot be entered or made: %s.", evidence->workdir,
                       strerrordesc_np(cause));
    else if (cause == ENOMEM && was_built)
        judge_memory(evidence, arena, run);
    else if (cause == ENOMEM || cause == EAGAIN || cause == ENFILE)
        run_result_set(arena, run, STATUS_ERROR, "host_failed",
                       "The host could not start \"%s\": %s.", command, strerrordesc_np(cause));
    else if (was_built)
        run_result_set(arena, run, STATUS_BUILD_FAILED, "nothing_to_run",
                       "The code compiles, but not to a program that can be run (%s); it needs a "
                       "main function.",
                       strerrordesc_np(cause));
    else if (cause == ENOENT || cause == ENOTDIR)
        run_result_set(arena, run, STATUS_REJECTED,
                       evidence->language ? "language_unavailable" : "command_not_found",
                       "Image %s has no command \"%s\"%s; check the name, or choose another image.",
                       evidence->plan->image, command,
                       strchr(command, ' ')   ? " (argv is not split as a shell would split it)"
                       : strchr(command, '/') ? ", or not the interpreter that it names"
                                              : "");
    else
        run_result_set(arena, run, STATUS_REJECTED, "command_not_executable",
                       "\"%s\" cannot be executed: %s%s.", command, strerrordesc_np(cause),
                       cause == EACCES ? "; an input must be marked executable, and a writable one "
                                         "needs scratch_exec too, as scratch is noexec"
                                       : "");
}

static void judge_failed_files(const Evidence *evidence, Arena *arena, RunResult *run) {
    int cause = evidence->outcome.failure_errno;
    if (evidence->outcome.hit_disk)
        run_result_set(
            arena, run, STATUS_REJECTED, "limit_too_low",
            "The disk is too small to give the image's files their owners; raise limits.disk.");
    else if (cause == ENOSPC)
        run_result_set(arena, run, STATUS_REJECTED, "files_too_large",
                       "The job's files do not fit in %s of scratch space; raise %s.scratch.",
                       size_text(evidence->limits->scratch_bytes.value).text,
                       evidence->limits_field);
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

bool verdict_doubt_timeout(int64_t charged_ms, int64_t timeout_ms, Arena *arena, RunResult *run) {
    if ((charged_ms + 1) * 100 >= timeout_ms * FAIR_SHARE_PERCENT)
        return false;
    run_result_set(arena, run, STATUS_ERROR, "cpu_starved",
                   "The host was so busy that the job got only %s of its %s; this says nothing "
                   "about the program.",
                   duration_text(charged_ms > 0 ? charged_ms : 0).text,
                   duration_text(timeout_ms).text);
    return true;
}

static void judge_timeout(const Evidence *evidence, Arena *arena, RunResult *run) {
    int64_t timeout_ms = (int64_t)evidence->spec->limits.timeout_ms;
    if (evidence->outcome.cpu_wait_us > 0 &&
        verdict_doubt_timeout(verdict_charged_ms(&evidence->outcome), timeout_ms, arena, run))
        return;
    if (timeout_ms < evidence->limits->timeout_ms.value) {
        verdict_out_of_total_time(evidence->plan, arena, run);
    } else {
        const char *more = advice_on_failure(evidence, run, arena);
        *LIST_ADD(arena, &run->limits_hit) = "timeout";
        run_result_set(arena, run, STATUS_TIMEOUT, "timeout",
                       "%s was stopped at its timeout of %s; make it faster or raise %s.timeout%s.",
                       evidence->subject, duration_text(timeout_ms).text, evidence->limits_field,
                       more);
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
                       evidence->subject, duration_text(limits->cpu_time_ms.value).text,
                       evidence->limits_field);
        break;
    case JAIL_MEMORY_LIMIT:
        judge_memory(evidence, arena, run);
        break;
    case JAIL_HOST_OOM:
        run_result_set(arena, run, STATUS_ERROR, "host_out_of_memory",
                       "The host ran out of memory while the job was within its limit.");
        break;
    case JAIL_UNKNOWN_USER:
        run_result_set(arena, run, STATUS_REJECTED, "unknown_user", "Image %s has no user \"%s\".",
                       evidence->plan->image, evidence->spec->user);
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
    if (outcome->hit_disk)
        *LIST_ADD(arena, &run->limits_hit) = "disk";
    if (run->out.truncated || run->err.truncated)
        *LIST_ADD(arena, &run->limits_hit) = "output";
}
