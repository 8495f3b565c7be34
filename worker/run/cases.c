#include "worker/run/cases.h"

#include <sys/param.h>

#include "common/base/text.h"
#include "worker/run/files/collect.h"
#include "worker/run/files/inputs.h"

enum { MAX_CONNECTIONS = 20000 }; /* Recorded by all of a job's cases together. */

/* Why the program cannot start from a warm interpreter, or NULL if it may. */
static const char *cold_reason(const Grading *grading) {
    const Language *language = grading->program->plan->language;
    if (grading->job->untrusted)
        return "untrusted jobs are never warm";
    if (grading->context->plan->runtime != RUNTIME_NATIVE)
        return "only the native runtime starts warm";
    if (!language || !text_equal(language->name, "python") || grading->terminal)
        return "only Python code starts warm";
    return NULL;
}

static void note_warmth(const Grading *grading, bool ran_warm) {
    Result *result = grading->result;
    if (!ran_warm)
        result->cold_reason =
            cold_reason(grading)
                ?: "no warm interpreter suits this job's image, files, variables or packages";
    result->warm = !result->cold_reason;
}

static bool keeps_files(const Job *job) {
    return job->collect.count > 0 || job->snapshot.save;
}

static Step step_for(const Grading *grading, const JobCase *test, Arena *arena) {
    const Job *job = grading->job;
    Strings args = {0};
    FOR_EACH (word, job->args)
        *LIST_ADD(arena, &args) = *word;
    FOR_EACH (word, test->args)
        *LIST_ADD(arena, &args) = *word;
    Step step = program_step(grading->program, grading->context, &grading->program->plan->limits,
                             args, arena);
    if (grading->terminal)
        step.argv = grading->terminal->command;
    step.terminal = grading->terminal;
    step.variables.fixed = grading->context->plan->secrets;
    step.scratch_exec = job->scratch_exec;
    step.warm = job->warm && !cold_reason(grading);
    step.input = content_is_set(test->input) ? test->input : job->input;
    step.hosts = job->allow_hosts;
    step.connections = &grading->result->connections;
    return step;
}

/* Runs the program once. Scratch is kept, when the job wants any of it, if `may_keep` is set. */
static Jail *run_case(const Grading *grading, const JobCase *test, bool may_keep, RunResult *run) {
    const Job *job = grading->job;
    if (grading->result->connections.count > MAX_CONNECTIONS) {
        run_result_set(&grading->result->arena, run, STATUS_FAILED, "too_many_connections",
                       "The cases have made over %d connections; make fewer, or split the cases "
                       "among several jobs.",
                       MAX_CONNECTIONS);
        return NULL;
    }
    /* A quote could show part of a secret, which masking would not know. */
    AUTO(check_clear)
    Check check = {grading->terminal ? NULL : job->end_marker, .quotes = job->secrets.count == 0};
    AUTO(mapping_clear) Mapping mapping = {0};
    Bytes expected;
    if (!inputs_read(grading->context, test->expected_stdout, &mapping, &expected, run))
        return NULL;
    if (expected.data)
        check_expect(&check,
                     (CompareRules){job->compare, job->tolerance.value, job->loose_integers,
                                    job->ignore_case},
                     expected);

    AUTO(arena_clear) Arena arena = {0};
    Step step = step_for(grading, test, &arena);
    step.check = &check;
    step.keep_scratch = may_keep && keeps_files(job);
    Jail *jail = step_run(grading->context, &step, run);
    if (jail && job->warm)
        note_warmth(grading, step.ran_warm);
    return jail;
}

static void save_snapshot(const Grading *grading, Scratch *scratch, RunResult *run) {
    Result *result = grading->result;
    Blob blob;
    Error error;
    int code = snapshot_save(grading->context->blobs, scratch, &blob, &error);
    if (code == 0) {
        result->snapshot = arena_text(&result->arena, blob.digest);
    } else if (code == -EFBIG) {
        *LIST_ADD(&result->arena, &result->skipped_files) =
            (SkippedFile){".", "snapshot_too_large"};
        run->message = arena_printf(&result->arena,
                                    "%s No snapshot was saved: scratch is too large or too deep.",
                                    run->message);
    } else {
        run_result_set(&result->arena, run, STATUS_ERROR, "blob_store_failed", "%s.",
                       mask_copy(scratch->secrets, bytes_of(error.text), &scratch->arena).data);
    }
}

/* Takes what the job wants from an ended jail's scratch. A failure replaces `run`. */
static void keep_files(const Grading *grading, const Jail *jail, RunResult *run) {
    const Job *job = grading->job;
    if (!jail || !status_is_verdict(run->status) || !keeps_files(job) || jail_scratch_fd(jail) < 0)
        return;
    Arena *texts = &grading->result->arena;
    Scratch scratch = {.fd = jail_scratch_fd(jail),
                       .given = grading->program->files,
                       .code_file = grading->program->code_file,
                       .max_bytes = grading->context->plan->files_bytes,
                       .secrets = grading->context->plan->secrets,
                       .result = grading->result};
    scratch_open(&scratch);
    Error error;
    if (job->collect.count > 0 &&
        collect_files(&scratch, job->collect, grading->context->services->blob_store, &error) < 0)
        run_result_set(texts, run, STATUS_ERROR, "collect_failed", "%s.", error.text);
    else if (job->snapshot.save)
        save_snapshot(grading, &scratch, run);
    if (scratch.withheld > 0)
        run->message = arena_printf(
            texts, "%s Files that hold a secret were withheld; skipped_files names them.",
            run->message);
    scratch_close(&scratch);
}

static const char *success_message(const Job *job, const RunResult *last, Arena *arena) {
    size_t judged = 0;
    FOR_EACH (test, job->cases)
        judged += content_is_set(test->expected_stdout);
    if (judged == job->cases.count)
        return arena_printf(arena, "Every case passed (%zu).", judged);
    if (judged == 0)
        return arena_printf(arena, "No case has an expected output, so nothing was compared. %s",
                            last->message);
    return arena_printf(arena, "%zu cases passed, and the other %zu have no expected output.",
                        judged, job->cases.count - judged);
}

/* Makes the result's own fields stand for one case. Times add up over all of them. */
static void report_as_whole(const Grading *grading, size_t index) {
    Result *result = grading->result;
    const RunResult *run = &result->cases.items[index];
    RunResult whole = *run;
    whole.limits_hit = (Strings){0};
    whole.wall_ms = whole.cpu_ms = whole.peak_memory_bytes = 0;
    FOR_EACH (each, result->cases) {
        whole.wall_ms += each->wall_ms;
        whole.cpu_ms += each->cpu_ms;
        whole.peak_memory_bytes = MAX(whole.peak_memory_bytes, each->peak_memory_bytes);
        FOR_EACH (limit, each->limits_hit)
            if (!strings_contain(whole.limits_hit, *limit))
                *LIST_ADD(&result->arena, &whole.limits_hit) = *limit;
    }
    whole.message = run->status == STATUS_OK
                        ? success_message(grading->job, run, &result->arena)
                        : arena_printf(&result->arena, "Case %zu of %zu: %s", index + 1,
                                       result->cases.count, run->message);
    result->run = whole;
}

/* Whether every later case would end in the same way. */
static bool ends_the_job(const RunResult *run) {
    return !status_is_verdict(run->status) || run->status == STATUS_BUILD_FAILED ||
           text_equal(run->reason, "total_timeout") ||
           text_equal(run->reason, "too_many_connections");
}

/* The job stands or falls with its first case that is not ok, or else its last. */
static void run_each(const Grading *grading) {
    const Job *job = grading->job;
    RunResult *runs = grading->result->cases.items;
    size_t deciding = SIZE_MAX;
    for (size_t i = 0; i < job->cases.count; i++) {
        bool undecided = deciding == SIZE_MAX;
        runs[i] = (RunResult){0};
        AUTO(jail_close) Jail *jail = run_case(grading, &job->cases.items[i], undecided, &runs[i]);
        if (undecided && (runs[i].status != STATUS_OK || i + 1 == job->cases.count)) {
            deciding = i;
            keep_files(grading, jail, &runs[i]);
        }
        if (!status_is_verdict(runs[i].status))
            deciding = i;
        if (ends_the_job(&runs[i]) || (runs[i].status != STATUS_OK && job->stop_on_failure))
            break;
    }
    report_as_whole(grading, deciding);
}

void cases_skip(const Job *job, Result *result) {
    FOR_EACH (test, job->cases)
        run_result_set(&result->arena, LIST_ADD(&result->arena, &result->cases), STATUS_SKIPPED,
                       "skipped", "This case was not run.");
}

void cases_run(const Grading *grading) {
    if (grading->job->cases.count > 0) {
        run_each(grading);
        return;
    }
    AUTO(jail_close) Jail *jail = run_case(grading, &(JobCase){0}, true, &grading->result->run);
    keep_files(grading, jail, &grading->result->run);
}
