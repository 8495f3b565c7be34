#include "worker/run/cases/case.h"

#include <sys/param.h>

#include "common/base/text.h"
#include "worker/run/cases/keep.h"
#include "worker/run/cases/warmth.h"
#include "worker/run/files/inputs.h"
#include "worker/run/judge/value.h"

/* The worker holds an answer whole for a checker or a comparison, up to this and some more. */
#define LEAST_HELD_BYTES (16 * MIB)

enum { MAX_QUOTED_BYTES = 60 };

/* A case while it runs. */
typedef struct Sitting {
    const Grading *grading;
    const JobCase *test;
    RunResult *run;
    Arena arena;
    Limits limits;
    Step step;
    CheckerCase told; /* The input and the answer, in whichever form the case has them. */
    Mapping mapping;
    Bytes answer;
    size_t max_held_bytes;
    Buffer held;
} Sitting;

static CompareRules rules_of(const Job *job) {
    return (CompareRules){job->compare, job->tolerance.value, job->loose_integers,
                          job->ignore_case};
}

static bool read_data(Sitting *sitting) {
    const Grading *grading = sitting->grading;
    const JobCase *test = sitting->test;
    sitting->told =
        grading->job->entry_point
            ? (CheckerCase){test->call, test->expected}
            : (CheckerCase){content_is_set(test->input) ? test->input : grading->job->input,
                            test->expected_stdout};
    AUTO(mapping_clear) Mapping mapping = {0};
    Bytes input = {0};
    if (!inputs_read(grading->context, sitting->told.answer, &sitting->mapping, &sitting->answer,
                     sitting->run) ||
        ((grading->checker || grading->job->entry_point) &&
         !inputs_read(grading->context, sitting->told.input, &mapping, &input, sitting->run)))
        return false;
    sitting->max_held_bytes = (size_t)MAX(LEAST_HELD_BYTES, sitting->limits.output_bytes.value) +
                              2 * (input.size + sitting->answer.size);
    return true;
}

static bool describe_step(Sitting *sitting) {
    const Grading *grading = sitting->grading;
    const Job *job = grading->job;
    Arena *arena = &sitting->arena;
    Strings args = {0};
    FOR_EACH (word, job->args)
        *LIST_ADD(arena, &args) = *word;
    FOR_EACH (word, sitting->test->args)
        *LIST_ADD(arena, &args) = *word;
    Step *step = &sitting->step;
    *step = program_step(grading->program, grading->context, &sitting->limits, args, arena);
    if (grading->terminal)
        step->argv = grading->terminal->command;
    step->terminal = grading->terminal;
    step->variables.fixed = grading->context->plan->secrets;
    step->scratch_exec = job->scratch_exec;
    step->input = sitting->told.input;
    step->hosts = job->allow_hosts;
    step->connections = &grading->result->connections;
    return sitting->test->files.count == 0 ||
           inputs_lay_over(grading->context, sitting->test->files, grading->program->code_file,
                           &step->files, arena, sitting->run);
}

static void ask_checker(Sitting *sitting) {
    if (sitting->grading->checker && sitting->run->status == STATUS_OK)
        checker_judge(sitting->grading->checker, sitting->told, buffer_bytes(&sitting->held),
                      sitting->run);
}

static Jail *run_for_output(Sitting *sitting) {
    const Grading *grading = sitting->grading;
    const Job *job = grading->job;
    /* A quote could show part of a secret, which masking would not know. */
    AUTO(check_clear)
    Check check = {grading->terminal ? NULL : job->end_marker, .quotes = job->secrets.count == 0};
    if (grading->checker)
        check_hold(&check, &sitting->held, sitting->max_held_bytes);
    else if (sitting->answer.data)
        check_expect(&check, rules_of(job), sitting->answer);
    sitting->step.check = &check;
    Jail *jail = step_run(grading->context, &sitting->step, sitting->run);
    sitting->step.check = NULL;
    ask_checker(sitting);
    return jail;
}

static void compare_value(Sitting *sitting, const json_t *wanted) {
    const Job *job = sitting->grading->job;
    Bytes returned = buffer_bytes(&sitting->held);
    json_auto_t *got = value_load(returned);
    CompareRules rules = rules_of(job);
    AUTO(buffer_clear) Buffer place = {0};
    if (got && value_matches(&rules, got, wanted, &place))
        return;
    AUTO(buffer_clear) Buffer detail = {0};
    if (job->secrets.count == 0) {
        buffer_printf(&detail, ": ");
        text_append_escaped(&detail, (Bytes){returned.data, MIN(returned.size, MAX_QUOTED_BYTES)},
                            "");
        buffer_printf(&detail, "%s", returned.size > MAX_QUOTED_BYTES ? "..." : "");
        if (place.size > 0)
            buffer_printf(&detail, ", which differs at %.200s", place.data);
    }
    run_result_set(sitting->grading->context->texts, sitting->run, STATUS_WRONG_ANSWER,
                   "value_differs", "The call returned a wrong value%s.",
                   buffer_bytes(&detail).data);
}

static bool take_value(Sitting *sitting, const Jail *jail) {
    StepContext *context = sitting->grading->context;
    RunResult *run = sitting->run;
    int code =
        scratch_read(jail_scratch_fd(jail), RETURNED_FILE, sitting->max_held_bytes, &sitting->held);
    if (code == -EFBIG) {
        run_result_set(context->texts, run, STATUS_WRONG_ANSWER, "output_too_large",
                       "The call returned over %s of JSON.",
                       size_text((int64_t)sitting->max_held_bytes).text);
    } else if (sitting->held.size == 0) {
        run_result_set(context->texts, run, STATUS_WRONG_ANSWER, "no_value",
                       "The call gave no value: the program exited first, or what it returned has "
                       "no JSON form.");
    } else {
        if (sitting->held.size <= context_output_limit(context, &sitting->limits))
            run->returned =
                mask_copy(context->plan->secrets, buffer_bytes(&sitting->held), context->texts)
                    .data;
        context->output_kept += run->returned ? (int64_t)sitting->held.size : 0;
    }
    return run->status == STATUS_OK;
}

static Jail *run_for_value(Sitting *sitting) {
    const Grading *grading = sitting->grading;
    json_auto_t *wanted = NULL;
    if (sitting->answer.data && !grading->checker && !(wanted = value_load(sitting->answer))) {
        run_result_set(grading->context->texts, sitting->run, STATUS_REJECTED, "invalid_job",
                       "expected: the blob is not JSON, or has over %d parts.", JSON_MAX_PARTS);
        return NULL;
    }
    sitting->step.keep_scratch = true;
    Jail *jail = step_run(grading->context, &sitting->step, sitting->run);
    if (sitting->run->status == STATUS_OK && take_value(sitting, jail) && wanted)
        compare_value(sitting, wanted);
    ask_checker(sitting);
    return jail;
}

void case_run(const Grading *grading, const JobCase *test, Keeping keeping, RunResult *run) {
    const Job *job = grading->job;
    Sitting sitting = {grading, test, run,
                       .limits = plan_case_limits(grading->context->plan, job, test)};
    if (read_data(&sitting) && describe_step(&sitting)) {
        sitting.step.keep_scratch = (keeping != KEEP_NEVER && keep_needs_scratch(grading)) ||
                                    keep_report_path(job, grading->program->plan->language);
        warmth_choose(grading, &sitting.step);
        AUTO(jail_close)
        Jail *jail = grading->checker && job->checker.interactive
                         ? checker_interact(grading->checker, sitting.told, &sitting.step, run)
                     : job->entry_point && !grading->terminal ? run_for_value(&sitting)
                                                              : run_for_output(&sitting);
        if (jail)
            warmth_note(grading, &sitting.step);
        if (keeping != KEEP_ALWAYS)
            keep_check_report(grading, jail, run);
        if (keeping == KEEP_ALWAYS || (keeping == KEEP_IF_FAILED && run->status != STATUS_OK))
            keep_from_scratch(grading, sitting.step.files, jail, run);
    }
    buffer_clear(&sitting.held);
    mapping_clear(&sitting.mapping);
    arena_clear(&sitting.arena);
}
