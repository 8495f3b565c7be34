#include "worker/run/cases/keep.h"

#include "worker/run/files/collect.h"
#include "worker/run/files/snapshot.h"
#include "worker/run/judge/junit.h"

const char *keep_report_path(const Job *job, const Language *language) {
    return job->junit || !language ? job->junit : language->junit;
}

bool keep_needs_scratch(const Grading *grading) {
    const Job *job = grading->job;
    return job->collect.count > 0 || job->snapshot.save ||
           keep_report_path(job, grading->program->plan->language);
}

/* Exit code 0 is no pass unless the report is there, and agrees. */
static void read_report(const Grading *grading, const Jail *jail, Result *result, RunResult *run) {
    const char *path = keep_report_path(grading->job, grading->program->plan->language);
    if (!path || grading->terminal)
        return;
    Arena *texts = &grading->result->arena;
    AUTO(buffer_clear) Buffer text = {0};
    Error error;
    int code = scratch_read(jail_scratch_fd(jail), path, JUNIT_MAX_BYTES, &text);
    if (code < 0)
        error_set(&error, code, code == -EFBIG ? "it is over 16 MiB" : "it was not written");
    else
        code = junit_parse(buffer_bytes(&text), grading->context->plan->secrets, &result->arena,
                           &result->tests, &error);
    if (code == 0 && result->tests.count == 0)
        code = error_set(&error, -ENOENT, "it has no tests");
    size_t failed = 0;
    FOR_EACH (test, result->tests)
        failed += test->status == TEST_FAILED || test->status == TEST_ERROR;
    if (run->status == STATUS_OK && code < 0)
        run_result_set(texts, run, STATUS_WRONG_ANSWER, "no_test_report",
                       "The program exited with code 0, but its JUnit report is of no use: %s.",
                       error.text);
    else if (run->status == STATUS_OK && failed > 0)
        run_result_set(texts, run, STATUS_WRONG_ANSWER, "tests_failed",
                       "The program exited with code 0, but %zu of its %zu tests did not pass.",
                       failed, result->tests.count);
}

void keep_check_report(const Grading *grading, const Jail *jail, RunResult *run) {
    Result spare = {0};
    if (run->status == STATUS_OK)
        read_report(grading, jail, &spare, run);
    arena_clear(&spare.arena);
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

void keep_from_scratch(const Grading *grading, JailFiles given, const Jail *jail, RunResult *run) {
    const Job *job = grading->job;
    if (!jail || !status_is_verdict(run->status) || !keep_needs_scratch(grading) ||
        jail_scratch_fd(jail) < 0)
        return;
    Arena *texts = &grading->result->arena;
    Scratch scratch = {.fd = jail_scratch_fd(jail),
                       .given = given,
                       .code_file = grading->program->code_file,
                       .own_file = job->entry_point ? RETURNED_FILE : NULL,
                       .max_bytes = grading->context->plan->files_bytes,
                       .secrets = grading->context->plan->secrets,
                       .result = grading->result};
    scratch_open(&scratch);
    read_report(grading, jail, grading->result, run);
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
