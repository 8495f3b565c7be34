#include "worker/run/cases/cases.h"

#include <sys/param.h>

#include "common/base/text.h"
#include "worker/run/cases/ahead.h"
#include "worker/run/cases/case.h"

enum { MAX_CONNECTIONS = 20000 }; /* Recorded by all of a job's cases together. */

static const char *success_message(const Job *job, const RunResult *last, Arena *arena) {
    size_t judged = 0;
    FOR_EACH (test, job->cases)
        judged += job_judges_case(job, test);
    if (judged == job->cases.count)
        return arena_printf(arena, "Every case passed (%zu).", judged);
    if (judged == 0)
        return arena_printf(arena, "No case has an expected output, so nothing was compared. %s",
                            last->message);
    return arena_printf(arena, "%zu cases passed, and the other %zu have no expected output.",
                        judged, job->cases.count - judged);
}

static const char *label_of(const RunResult *run, Arena *arena) {
    if (!run->name)
        return "";
    AUTO(buffer_clear) Buffer name = {0};
    text_append_escaped(&name, bytes_of(run->name), "");
    return arena_printf(arena, " (%s)", buffer_bytes(&name).data);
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
    whole.message =
        run->status == STATUS_OK
            ? success_message(grading->job, run, &result->arena)
            : arena_printf(&result->arena, "Case %zu of %zu%s: %s", index + 1, result->cases.count,
                           label_of(run, &result->arena), run->message);
    result->run = whole;
}

/* Whether every later case would end in the same way. */
static bool ends_the_job(const RunResult *run) {
    return !status_is_verdict(run->status) || run->status == STATUS_BUILD_FAILED ||
           text_equal(run->reason, "total_timeout") ||
           text_equal(run->reason, "too_many_connections");
}

static void skip(RunResult *run, Arena *arena) {
    run_result_set(arena, run, STATUS_SKIPPED, "skipped", "This case was not run.");
}

static void run_one(const Grading *grading, Ahead *ahead, size_t index, bool is_decided) {
    const Job *job = grading->job;
    Result *result = grading->result;
    RunResult *run = &result->cases.items[index];
    *run = (RunResult){.name = run->name};
    if (result->connections.count > MAX_CONNECTIONS)
        run_result_set(&result->arena, run, STATUS_FAILED, "too_many_connections",
                       "The cases have made over %d connections; make fewer, or split the cases "
                       "among several jobs.",
                       MAX_CONNECTIONS);
    else if (!ahead_take(ahead, index, run))
        case_run(grading, &job->cases.items[index],
                 is_decided                     ? KEEP_NEVER
                 : index + 1 < job->cases.count ? KEEP_IF_FAILED
                                                : KEEP_ALWAYS,
                 run);
}

static bool has_sound_syntax(const Grading *grading) {
    Result *result = grading->result;
    RunResult *first = result->cases.items;
    if (program_check_syntax(grading->program, grading->context, first, &result->build,
                             &result->run))
        return true;
    *first = (RunResult){.name = first->name};
    skip(first, &result->arena);
    return false;
}

/* The job stands or falls with its first case that is not ok, or else its last. */
static void run_each(const Grading *grading) {
    const Job *job = grading->job;
    AUTO(ahead_free) Ahead *ahead = ahead_new(grading);
    size_t deciding = SIZE_MAX;
    int64_t timeouts_left = long_or(job->max_timeouts, INT64_MAX);
    for (size_t i = 0; i < job->cases.count && timeouts_left > 0; i++) {
        run_one(grading, ahead, i, deciding != SIZE_MAX);
        const RunResult *run = &grading->result->cases.items[i];
        if (i == 0 && !has_sound_syntax(grading))
            return;
        if (!status_is_verdict(run->status) || (run->status != STATUS_OK && deciding == SIZE_MAX))
            deciding = i;
        if (ends_the_job(run) || (run->status != STATUS_OK && job->stop_on_failure))
            break;
        timeouts_left -= run->status == STATUS_TIMEOUT || run->status == STATUS_CPU_LIMIT;
    }
    report_as_whole(grading, MIN(deciding, job->cases.count - 1));
}

void cases_skip(const Job *job, Result *result) {
    RunResult skipped = {0};
    if (job->cases.count > 0)
        skip(&skipped, &result->arena);
    FOR_EACH (test, job->cases) {
        skipped.name = arena_text(&result->arena, test->name);
        *LIST_ADD(&result->arena, &result->cases) = skipped;
    }
}

void cases_run(Grading *grading) {
    const Job *job = grading->job;
    Result *result = grading->result;
    if (job->cases.count == 0) {
        case_run(grading, &(JobCase){0}, KEEP_ALWAYS, &result->run);
        return;
    }
    Checker checker = {0};
    grading->checker = job->checker.language ? &checker : NULL;
    if (!grading->checker || checker_build(&checker, job, grading->context, &result->run))
        run_each(grading);
    else
        result->cases.items[0].checker_message = result->run.checker_message;
    grading->checker = NULL;
    checker_clear(&checker);
}

void cases_score(const Job *job, Result *result) {
    bool has_verdict = status_is_verdict(result->run.status);
    double sum = 0;
    for (size_t i = 0; i < job->cases.count; i++) {
        RunResult *run = &result->cases.items[i];
        if (!job_judges_case(job, &job->cases.items[i]))
            continue;
        bool passed = run->status == STATUS_OK;
        result->cases_judged++;
        result->cases_passed += passed;
        double score = text_equal(run->reason, "partly_right") ? run->score.value : passed;
        run->score = (MaybeDouble){has_verdict || status_is_verdict(run->status), score};
        sum += score;
    }
    result->run.score = has_verdict && result->cases_judged > 0
                            ? some_double(sum / (double)result->cases_judged)
                            : (MaybeDouble){0};
}
