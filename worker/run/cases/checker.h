/* A job's checker or interactor: a second program, which shares no jail with the job's own. */
#pragma once

#include "worker/run/program.h"

typedef struct Checker {
    const JobChecker *given;
    StepContext *job_context;
    /* Its steps are off the job's clock, and what they print stays out of the result. */
    Plan plan;
    StepContext context;
    Arena texts;
    Program program;
} Checker;

/* What a checker is told of a case. */
typedef struct CheckerCase {
    Content input;
    Content answer;
} CheckerCase;

/*
 * Builds it, in a zeroed Checker. On failure it sets `verdict`, with the compiler's words as
 * `checker_message`. Call checker_clear either way.
 */
bool checker_build(Checker *checker, const Job *job, StepContext *context, RunResult *verdict);
void checker_clear(Checker *checker);

/* A copy of a built checker, for another thread, whose steps for the job use `context`. */
void checker_branch(Checker *checker, const Checker *trunk, StepContext *context);
void checker_clear_branch(Checker *checker);

/* Rules on the output of a `run` that is ok so far. */
void checker_judge(Checker *checker, CheckerCase test, Bytes output, RunResult *run);

/* Like step_run, with the interactor at the other end of the step's stdin and stdout. */
Jail *checker_interact(Checker *checker, CheckerCase test, Step *step, RunResult *run);
