#include "worker/run/task.h"

#include <inttypes.h>
#include <math.h>
#include <poll.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "worker/run/files/collect.h"
#include "worker/run/judge/verdict.h"
#include "worker/run/packages/packages.h"
#include "worker/run/step/build.h"
#include "worker/run/step/inputs.h"
#include "worker/run/step/step.h"

enum {
    STEP_OVERHEAD_MS = 5000,         /* Generous, for making a jail and for ending it. */
    TRANSFER_ALLOWANCE_MS = 1800000, /* For blobs, snapshots and layers. */
    MAX_CONNECTIONS = 20000,         /* Recorded by all of a job's cases together. */
};

/* Makes the result's own fields stand for `run`. Times add up over the cases. */
static void report_as_whole(Result *result, const RunResult *run, size_t index) {
    RunResult whole = *run;
    whole.limits_hit = (Strings){0};
    whole.wall_ms = whole.cpu_ms = whole.peak_memory_bytes = 0;
    FOR_EACH (each, result->cases) {
        whole.wall_ms += each->wall_ms;
        whole.cpu_ms += each->cpu_ms;
        if (each->peak_memory_bytes > whole.peak_memory_bytes)
            whole.peak_memory_bytes = each->peak_memory_bytes;
        FOR_EACH (limit, each->limits_hit)
            if (!strings_contain(whole.limits_hit, *limit))
                *LIST_ADD(&result->arena, &whole.limits_hit) = *limit;
    }
    whole.message = run->status == STATUS_OK
                        ? arena_printf(&result->arena, "Every case passed (%zu).", index + 1)
                        : arena_printf(&result->arena, "Case %zu of %zu: %s", index + 1,
                                       result->cases.count, run->message);
    result->run = whole;
}

static bool find_image(Task *task) {
    Result *result = task->result;
    Error error;
    int code = image_resolve(task->host->policy.settings->state_dir, task->plan.image, &task->image,
                             &error);
    if (code == -ENOENT || code == -EINVAL)
        result_set(result, STATUS_REJECTED, "unknown_image", "%s.", error.text);
    else if (code < 0)
        result_set(result, STATUS_ERROR, "image_failed", "%s.", error.text);
    else
        result->image_digest = arena_text(&result->arena, task->image->digest);
    return code >= 0;
}

static Strings command_for(const Task *task, const JobCase *test, Arena *arena) {
    const Limits *limits = &task->plan.limits;
    Strings command = {0};
    if (task->terminal)
        return task->terminal->command;
    if (task->plan.language) {
        Placeholders values = {
            .file = task->code_file,
            .build = BUILD_OUTPUT,
            .cpus = arena_printf(arena, "%d", (int)ceil(limits->cpus.value)),
            .memory_mb = arena_printf(arena, "%" PRId64, limits->memory_bytes.value / MIB),
        };
        command = language_command(task->plan.language, &values, arena);
    }
    const Strings parts[] = {task->job->argv, task->job->args, test->args};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        FOR_EACH (word, parts[i])
            *LIST_ADD(arena, &command) = *word;
    return command;
}

bool task_is_cancelled(const Task *task) {
    return poll(&(struct pollfd){task->cancel_fd, POLLIN}, 1, 0) > 0;
}

/* Runs the program once. Scratch is kept, when the job wants any of it, if `may_keep` is set. */
static Jail *run_program(Task *task, const JobCase *test, bool may_keep, RunResult *run) {
    const Job *job = task->job;
    if (task->spent_ms >= task->plan.total_timeout_ms) {
        verdict_out_of_total_time(&task->plan, &task->result->arena, run);
        return NULL;
    }
    if (task->result->connections.count > MAX_CONNECTIONS) {
        run_result_set(&task->result->arena, run, STATUS_REJECTED, "too_many_connections",
                       "The cases have made over %d connections; split them among several jobs.",
                       MAX_CONNECTIONS);
        return NULL;
    }
    AUTO(arena_clear) Arena arena = {0};
    Step step = {
        .argv = command_for(task, test, &arena),
        .files = task->files,
        .limits = &task->plan.limits,
        .layer = task->packages ? layer_hex(task->packages) : NULL,
        .hosts = job->allow_hosts,
        .connections = &task->result->connections,
        .input = content_is_set(test->input) ? test->input : job->input,
        .expected_stdout = test->expected_stdout,
        .keep_scratch = may_keep && (job->collect.count > 0 || job->snapshot.save),
    };
    return step_run(task, &step, run);
}

static void save_snapshot(Task *task, int scratch, RunResult *run) {
    Result *result = task->result;
    SnapshotSource source = {
        .scratch_fd = scratch,
        .files = task->files,
        .left_out = collect_code_is_untouched(task, scratch) ? task->code_file : NULL,
        .max_bytes = (uint64_t)task->plan.files_bytes,
        .secrets = task->plan.secrets,
    };
    Blob blob;
    Error error;
    int code = snapshot_save(inputs_blob_hold(task), &source, &blob, &error);
    if (code == 0) {
        result->snapshot = arena_text(&result->arena, blob.digest);
    } else if (code == -EFBIG) {
        *LIST_ADD(&result->arena, &result->skipped_files) =
            (SkippedFile){".", "snapshot_too_large"};
        run->message = arena_printf(&result->arena,
                                    "%s No snapshot was saved: scratch is too "
                                    "large or too deep.",
                                    run->message);
    } else {
        run_result_set(&result->arena, run, STATUS_ERROR, "blob_store_failed", "%s.",
                       mask_copy(task->plan.secrets, bytes_of(error.text), &task->arena).data);
    }
}

/* Takes what the job wants from an ended jail's scratch. A failure replaces `run`. */
static void keep_files(Task *task, const Jail *jail, RunResult *run) {
    const Job *job = task->job;
    if (!jail || !status_is_verdict(run->status) ||
        (job->collect.count == 0 && !job->snapshot.save))
        return;
    int scratch = jail_scratch_fd(jail);
    Error error;
    if (scratch < 0)
        return;
    if (job->collect.count > 0 && collect_files(task, scratch, &error) < 0)
        run_result_set(&task->result->arena, run, STATUS_ERROR, "collect_failed", "%s.",
                       error.text);
    else if (job->snapshot.save)
        save_snapshot(task, scratch, run);
}

static void run_once(Task *task) {
    AUTO(jail_free) Jail *jail = run_program(task, &(JobCase){0}, true, &task->result->run);
    keep_files(task, jail, &task->result->run);
}

/* The job stands or falls with its first case that is not ok, or else its last. */
static void run_cases(Task *task) {
    const Job *job = task->job;
    RunResult *runs = task->result->cases.items;
    size_t deciding = SIZE_MAX;
    for (size_t i = 0; i < job->cases.count; i++) {
        bool undecided = deciding == SIZE_MAX;
        runs[i] = (RunResult){0};
        AUTO(jail_free) Jail *jail = run_program(task, &job->cases.items[i], undecided, &runs[i]);
        if (undecided && (runs[i].status != STATUS_OK || i + 1 == job->cases.count)) {
            deciding = i;
            keep_files(task, jail, &runs[i]);
        }
        if (!status_is_verdict(runs[i].status)) {
            deciding = i;
            break;
        }
        if (runs[i].status != STATUS_OK &&
            (job->stop_on_failure || text_equal(runs[i].reason, "total_timeout")))
            break;
    }
    report_as_whole(task->result, &runs[deciding], deciding);
}

static void skip_cases(Task *task) {
    Result *result = task->result;
    FOR_EACH (test, task->job->cases)
        run_result_set(&result->arena, LIST_ADD(&result->arena, &result->cases), STATUS_SKIPPED,
                       "skipped", "This case was not run.");
}

static void release(Task *task) {
    if (task->build)
        jail_free(TAKE(task->build));
    layer_free(TAKE(task->packages));
    restored_free(TAKE(task->restored));
    if (task->blobs)
        blob_hold_free(TAKE(task->blobs));
    if (task->image)
        image_free(TAKE(task->image));
    arena_clear(&task->arena);
}

void task_execute(Task *task) {
    skip_cases(task);
    bool ready = find_image(task) && inputs_gather_files(task) &&
                 (!task->job->lockfile.text || packages_provide(task));
    /* A shell is the place to find out why a build fails, so it opens all the same. */
    if (ready && task->plan.builds)
        ready = build_run(task) || (task->terminal && status_is_verdict(task->result->run.status));
    if (ready && task->job->cases.count > 0)
        run_cases(task);
    else if (ready)
        run_once(task);
    release(task);
    task->report.run_us = clock_steady_us() - task->started_us - task->report.setup_us;
}

static bool moves_data(const Task *task) {
    const Job *job = task->job;
    bool found = job->input.blob || job->snapshot.from || job->snapshot.save ||
                 job->lockfile.text || job->collect.count > 0 ||
                 (task->plan.builds && task->plan.language->prepare);
    FOR_EACH (file, job->files)
        found |= file->content.blob != NULL;
    FOR_EACH (test, job->cases)
        found |= test->input.blob || test->expected_stdout.blob;
    return found;
}

int64_t task_worst_case_ms(const Task *task) {
    const Plan *plan = &task->plan;
    int64_t runs = task->job->cases.count > 0 ? (int64_t)task->job->cases.count : 1;
    int64_t limit_ms =
        long_or(plan->build_limits.timeout_ms, 0) + runs * long_or(plan->limits.timeout_ms, 0);
    if (limit_ms > plan->total_timeout_ms)
        limit_ms = plan->total_timeout_ms;
    return limit_ms * (1 + STEP_GRACE_FACTOR) + (runs + 1) * STEP_OVERHEAD_MS +
           (moves_data(task) ? TRANSFER_ALLOWANCE_MS : 0);
}
