#include "worker/run/cases/checker.h"

#include <sys/param.h>

#include "common/base/text.h"
#include "worker/run/files/inputs.h"
#include "worker/run/judge/protocol.h"
#include "worker/run/judge/verdict.h"

#define INPUT_FILE ".case/input"
#define ANSWER_FILE ".case/answer"
#define FEEDBACK_FOLDER ".feedback"

enum { MAX_MESSAGE_BYTES = 2000, MAX_FEEDBACK_BYTES = 1 << 20 };

static const char *excerpt(const Checker *checker, Bytes text) {
    AUTO(arena_clear) Arena spare = {0};
    text = mask_copy(checker->plan.secrets, text, &spare);
    text.size = MIN(text.size, MAX_MESSAGE_BYTES);
    while (text.size > 0 && byte_is_space(text.data[text.size - 1]))
        text.size--;
    return text.size > 0 ? arena_bytes(checker->job_context->texts, text).data : NULL;
}

/* The platform's faults, and a cancellation, stay what they are. */
static void fail(const Checker *checker, const RunResult *own, const char *defect, RunResult *run) {
    Arena *texts = checker->job_context->texts;
    if (text_equal(own->reason, "total_timeout"))
        defect = "its runs together took longer than the worker's max-total-timeout";
    if (own->status == STATUS_ERROR || own->status == STATUS_CANCELLED)
        run_result_set(texts, run, own->status, own->reason, "%s", own->message);
    else if (defect)
        run_result_set(texts, run, STATUS_REJECTED, "checker_failed",
                       "The checker failed, so there is no verdict: %s.", defect);
    else
        run_result_set(texts, run, STATUS_REJECTED, "checker_failed",
                       "The checker failed, so there is no verdict. %s", own->message);
}

bool checker_build(Checker *checker, const Job *job, StepContext *context, RunResult *verdict) {
    checker->given = &job->checker;
    checker->job_context = context;
    checker->plan = *context->plan;
    /* An interactor's time includes the program's. */
    checker->plan.total_timeout_ms = context->services->policy->settings->max_total_timeout_ms +
                                     job->checker.interactive * context->plan->total_timeout_ms;
    checker->context =
        (StepContext){context->services, &checker->plan,          context->cancel_fd,
                      &checker->texts,   .image = context->image, .blobs = context->blobs};
    Program *program = &checker->program;
    *program = (Program){&checker->plan.checker, job->checker.code, .tenant = job->tenant};
    RunResult own = {0}, *build = NULL;
    if (inputs_add_files(&checker->context, job->checker.files, &program->files, &own)) {
        program_add_code(program, &checker->context);
        if (program_build(program, &checker->context, &build, &own))
            return true;
    }
    bool was_refused = build && build->status == STATUS_FAILED;
    fail(checker, &own,
         was_refused ? "it does not compile; see the first case's checker_message" : NULL, verdict);
    verdict->checker_message = build ? excerpt(checker, build->err.kept) : NULL;
    return false;
}

void checker_clear(Checker *checker) {
    program_clear(&checker->program);
    arena_clear(&checker->context.arena);
    arena_clear(&checker->texts);
}

void checker_branch(Checker *checker, const Checker *trunk, StepContext *context) {
    *checker = (Checker){trunk->given, context, trunk->plan, .program = trunk->program};
    checker->context =
        (StepContext){context->services, &checker->plan,          context->cancel_fd,
                      &checker->texts,   .image = context->image, .blobs = context->blobs};
}

void checker_clear_branch(Checker *checker) {
    checker->program = (Program){0};
    checker_clear(checker);
}

static bool describe_step(Checker *checker, CheckerCase test, Step *step, RunResult *run) {
    Arena *arena = &checker->texts;
    arena_clear(arena);
    checker->context.output_kept = 0;
    CheckerPaths paths = {JAIL_WORKSPACE "/" INPUT_FILE, JAIL_WORKSPACE "/" ANSWER_FILE,
                          JAIL_SCRATCH "/" FEEDBACK_FOLDER "/"};
    *step = program_step(&checker->program, &checker->context, &checker->plan.checker.limits,
                         protocol_arguments(checker->given, paths, arena), arena);
    step->kind = STEP_CHECKER;
    step->keep_scratch = checker->given->protocol == PROTOCOL_KATTIS;
    step->scratch_exec = true;
    JobFile given[] = {{INPUT_FILE, test.input}, {ANSWER_FILE, test.answer}};
    if (!inputs_lay_over(checker->job_context, (JobFiles){given, COUNT_OF(given)}, NULL,
                         &step->files, arena, run))
        return false;
    *LIST_ADD(arena, &step->files) =
        (JailFile){.path = FEEDBACK_FOLDER, .kind = JAIL_FILE_FOLDER, .writable = true};
    return true;
}

static const char *feedback(Checker *checker, const Jail *jail, const char *path) {
    AUTO(buffer_clear) Buffer text = {0};
    if (checker->given->protocol == PROTOCOL_KATTIS)
        scratch_read(jail_scratch_fd(jail), path, MAX_FEEDBACK_BYTES, &text);
    return arena_bytes(&checker->texts, buffer_bytes(&text)).data;
}

/* Returns false once it has said in `run` that the checker failed. */
static bool hear(Checker *checker, const Jail *jail, const RunResult *own, Bytes output,
                 Ruling *ruling, RunResult *run) {
    run->checker_message = excerpt(checker, own->err.kept);
    if (own->status != STATUS_OK && own->status != STATUS_FAILED) {
        fail(checker, own, NULL, run);
        return false;
    }
    CheckerWords words = {(int)own->exit_code.value, own->err.kept.data,
                          feedback(checker, jail, FEEDBACK_FOLDER "/judgemessage.txt"),
                          feedback(checker, jail, FEEDBACK_FOLDER "/teammessage.txt"),
                          feedback(checker, jail, FEEDBACK_FOLDER "/score.txt")};
    *ruling = protocol_ruling(checker->given->protocol, &words, &checker->texts);
    /* A runtime gives a crash the exit code that testlib gives a wrong answer. */
    if (ruling->score == 0 && checker->given->protocol == PROTOCOL_TESTLIB &&
        language_crashed(checker->program.plan->language, own->err.kept, output))
        ruling->defect = "it crashed; see the case's checker_message";
    run->checker_message = excerpt(checker, bytes_of(ruling->message));
    if (ruling->defect)
        fail(checker, own, ruling->defect, run);
    return !ruling->defect;
}

/* The checker's own words may tell the answer, so they stay out of the message. */
static void apply(const Checker *checker, const Ruling *ruling, RunResult *run) {
    Arena *texts = checker->job_context->texts;
    run->score = some_double(ruling->score);
    if (ruling->score == 0)
        run_result_set(texts, run, STATUS_WRONG_ANSWER, "checker_rejected",
                       "The checker did not accept the output.");
    else if (ruling->score < 1)
        run_result_set(texts, run, STATUS_WRONG_ANSWER, "partly_right",
                       "The checker gave the output %g of 1.", ruling->score);
}

void checker_judge(Checker *checker, CheckerCase test, Bytes output, RunResult *run) {
    Step step;
    if (!describe_step(checker, test, &step, run))
        return;
    step.input.bytes = output;
    RunResult own = {0};
    AUTO(jail_close) Jail *jail = step_run(&checker->context, &step, &own);
    Ruling ruling;
    if (hear(checker, jail, &own, output, &ruling, run))
        apply(checker, &ruling, run);
}

/* Each waits for the other, so time that one was denied a CPU is not the other's to answer for. */
static void doubt_timeout(const Checker *checker, const Step *late, const Step *other,
                          RunResult *run) {
    verdict_doubt_timeout(late->charged_ms - other->waited_ms, late->limits->timeout_ms.value,
                          checker->job_context->texts, run);
}

/* A checker's failure comes first, then a refusal that came first, then the program's failure. */
static Jail *converse(Checker *checker, Step *own_step, Step *step, Party parties[2],
                      RunResult *run) {
    RunResult own = {0}, ruled = {0};
    Running *interactor = step_start(&checker->context, own_step, &own);
    if (!interactor) {
        fail(checker, &own, NULL, run);
        return NULL;
    }
    Running *program = step_start(checker->job_context, step, run);
    step_join(interactor, &parties[0]);
    if (!program) {
        jail_kill(parties[0].jail);
        jail_close(step_finish(interactor));
        return NULL;
    }
    step_join(program, &parties[1]);
    bool spoke_last = !dialogue_run(&parties[0], &parties[1], checker->context.cancel_fd);
    Bytes said = own_step->input.bytes = buffer_bytes(&parties[1].output->captures[0].kept);
    AUTO(jail_close) Jail *own_jail = step_finish(interactor);
    Ruling ruling;
    bool is_sound = hear(checker, own_jail, &own, said, &ruling, &ruled);
    bool is_decided = !is_sound || (ruling.score == 0 && !spoke_last);
    if (is_decided)
        jail_kill(parties[1].jail);
    Jail *jail = step_finish(program);
    run->checker_message = ruled.checker_message;
    if (!is_sound)
        run_result_set(checker->job_context->texts, run, ruled.status, ruled.reason, "%s",
                       ruled.message);
    else if (run->status == STATUS_OK || (is_decided && run->status != STATUS_ERROR))
        apply(checker, &ruling, run);
    if (text_equal(own.reason, "timeout"))
        doubt_timeout(checker, own_step, step, run);
    else if (text_equal(run->reason, "timeout"))
        doubt_timeout(checker, step, own_step, run);
    return jail;
}

Jail *checker_interact(Checker *checker, CheckerCase test, Step *step, RunResult *run) {
    Step own;
    if (!describe_step(checker, test, &own, run))
        return NULL;
    /* Its own time begins when the program's may have run out. */
    Limits limits = *own.limits;
    limits.timeout_ms.value += step->limits->timeout_ms.value;
    limits.cpu_time_ms = some_long(long_or(limits.cpu_time_ms, own.limits->timeout_ms.value));
    own.limits = &limits;

    Party parties[2] = {0};
    Error error;
    Jail *jail = NULL;
    if ((party_open(&parties[0], &error) | party_open(&parties[1], &error)) < 0) {
        run_result_set(checker->job_context->texts, run, STATUS_ERROR, "host_failed", "%s.",
                       error.text);
    } else {
        own.input_fd = &parties[0].input[0];
        step->input_fd = &parties[1].input[0];
        jail = converse(checker, &own, step, parties, run);
        step->input_fd = NULL;
    }
    party_close(&parties[0]);
    party_close(&parties[1]);
    return jail;
}
