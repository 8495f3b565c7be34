#include "worker/run/task.h"

#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "worker/run/cases/cases.h"
#include "worker/run/cases/keep.h"
#include "worker/run/episode/episode.h"
#include "worker/run/files/inputs.h"
#include "worker/run/packages/packages.h"

enum {
    STEP_OVERHEAD_MS = 5000,         /* Generous, for making a jail and for ending it. */
    TRANSFER_ALLOWANCE_MS = 1800000, /* For blobs, snapshots and layers. */
};

/* One from a snapshot would pass for the report of a program that wrote none. */
static void drop_old_report(JailFiles *files, const char *path) {
    size_t kept = 0;
    FOR_EACH (file, *files)
        if (!text_equal(file->path, path))
            files->items[kept++] = *file;
    files->count = kept;
}

/* A job that takes its image as it was built starts where that says, unless it works in scratch. */
static const char *workdir_of(const Task *task, const Image *image) {
    const Job *job = task->job;
    bool uses_scratch = job->language || job->files.count > 0 || job->collect.count > 0 ||
                        job->cases.count > 0 || job->junit || job->snapshot.from ||
                        job->snapshot.save;
    return job->workdir ?: task->plan.user && !uses_scratch ? image->workdir : NULL;
}

static bool gather(Task *task, StepContext *context, Program *program, Mapping *restored) {
    const Job *job = task->job;
    Result *result = task->result;
    if (!context_open(context, &result->run))
        return false;
    result->image_digest = arena_text(&result->arena, context->image->digest);
    program->user = task->plan.user;
    program->workdir = workdir_of(task, context->image);
    const char *snapshot = job->snapshot.from ?: context->image->scratch;
    if (!inputs_add_files(context, job->files, &program->files, &result->run) ||
        (snapshot &&
         !inputs_add_snapshot(context, snapshot, &program->files, restored, &result->run)))
        return false;
    drop_old_report(&program->files, keep_report_path(job, program->plan->language));
    program_add_code(program, context);
    /* Contest programs look for this, and otherwise read their author's files. */
    if (job->cases.count > 0)
        *LIST_ADD(&context->arena, &program->variables.offered) = (Pair){"ONLINE_JUDGE", "1"};
    return !job->lockfile.text ||
           packages_provide(&job->lockfile, program, context, result, &task->packages_digest);
}

static bool build(Task *task, StepContext *context, Program *program) {
    Result *result = task->result;
    bool is_built = program_build(program, context, &result->build, &result->run);
    result->build_reused = program->built.reused;
    /* A shell is the place to find out why a build fails, so it opens all the same. */
    return is_built || (task->terminal && status_is_verdict(result->run.status));
}

/* A job whose twin streams under the same name runs all the same. */
static void run_cases(Task *task, StepContext *context, Program *program) {
    const Job *job = task->job;
    Mailbox *mailbox = NULL;
    Error error;
    int r = job->stream ? mailbox_open(task->services->switchboard, job, &mailbox, &error) : 0;
    if (r < 0 && r != -EEXIST) {
        result_set(task->result, STATUS_ERROR, "calls_unavailable", "The job cannot stream: %s.",
                   error.text);
        return;
    }
    Trickle trickle = trickle_make(mailbox_broadcast, mailbox, task->plan.secrets,
                                   task->plan.program.limits.output_bytes.value);
    context->trickle = mailbox ? &trickle : NULL;
    cases_run(&(Grading){job, context, program, task->terminal, task->result});
    context->trickle = NULL;
    if (!mailbox)
        return;
    trickle_finish(&trickle);
    mailbox_close(mailbox, call_reply_new(STATUS_OK, "ended", "The job has ended."));
}

void task_execute(Task *task) {
    const Job *job = task->job;
    StepContext context = {task->services, &task->plan, task->cancel_fd, &task->result->arena};
    Program program = {&task->plan.program,
                       job->code,
                       job->argv,
                       .variables.chosen = job->env,
                       .build_args = job->build_args,
                       .entry_point = job->entry_point,
                       .tenant = job->tenant};
    AUTO(mapping_clear) Mapping restored = {0};

    cases_skip(job, task->result);
    bool is_ready = gather(task, &context, &program, &restored) && build(task, &context, &program);
    if (is_ready && job->episode)
        episode_serve(job, &context, &program, task->result, &task->calls);
    else if (is_ready)
        run_cases(task, &context, &program);

    cases_score(job, task->result);
    program_clear(&program);
    context_close(&context);
    task->program_started = context.first_start_us > 0;
    task->setup_us = task->program_started ? context.first_start_us - task->started_us : 0;
    task->run_us = clock_steady_us() - task->started_us - task->setup_us;
}

static bool has_blobs(JobFiles files) {
    FOR_EACH (file, files)
        if (file->content.blob)
            return true;
    return false;
}

static bool moves_data(const Task *task) {
    const Job *job = task->job;
    bool found = job->input.blob || job->snapshot.from || job->snapshot.save ||
                 job->lockfile.text || job->collect.count > 0 || has_blobs(job->files) ||
                 has_blobs(job->checker.files) ||
                 task->plan.program.prepare_limits.timeout_ms.set ||
                 task->plan.checker.prepare_limits.timeout_ms.set;
    FOR_EACH (test, job->cases)
        found |= test->input.blob || test->expected_stdout.blob || test->call.blob ||
                 test->expected.blob || has_blobs(test->files);
    return found;
}

int64_t task_worst_case_ms(const Task *task) {
    const Plan *plan = &task->plan;
    int64_t runs = MAX((int64_t)task->job->cases.count, 1);
    int64_t limit_ms = MIN(plan->program.build_limits.timeout_ms.value + plan->runs_timeout_ms,
                           plan->total_timeout_ms);
    if (plan->checker.language) {
        limit_ms += plan->checker.build_limits.timeout_ms.value +
                    runs * plan->checker.limits.timeout_ms.value;
        runs = 2 * runs + 1;
    }
    /* A job may wait for another's build, and then have to do its own all the same. */
    limit_ms +=
        plan->program.build_limits.timeout_ms.value + plan->checker.build_limits.timeout_ms.value;
    return plan->lifetime_ms + limit_ms * (1 + STEP_GRACE_FACTOR) + (runs + 1) * STEP_OVERHEAD_MS +
           (moves_data(task) ? TRANSFER_ALLOWANCE_MS : 0);
}
