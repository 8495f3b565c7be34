/* Code in a language, or a bare command, with its files: built once, and then run many times. */
#pragma once

#include "worker/run/build/cache.h"
#include "worker/run/files/layer.h"

typedef struct Program {
    const ProgramPlan *plan;
    Bytes code;
    Strings argv;               /* Follows the language's command, if there is one. */
    const char *user, *workdir; /* For its runs. May be NULL. */
    const char *entry_point;    /* With one, each run calls it. */
    JailFiles files;            /* As LIST_ADD made it in the context's arena. */
    Variables variables;
    Layer *packages; /* The lockfile's, or NULL. */
    Strings build_args;
    const char *tenant; /* Builds are reused only within one. May be NULL. */

    const char *code_file; /* Set by program_add_code. */
    Built built;           /* Set by program_build. It is read-only in later jails. */
} Program;

/* Adds the code to the files, once the others are all there. */
void program_add_code(Program *program, StepContext *context);

/*
 * Builds the program, if its language has a build, and points `build` at the report of that.
 * On failure it says in `verdict` what that means for the job.
 */
bool program_build(Program *program, StepContext *context, RunResult **build, RunResult *verdict);

/*
 * For a language with no build: whether the code is free of syntax errors, as far as is known.
 * It looks only if the first case failed. If not, it sets the last two as program_build does.
 */
bool program_check_syntax(const Program *program, StepContext *context, const RunResult *first_case,
                          RunResult **build, RunResult *verdict);

/* A step that runs the program with further arguments. The caller adds input and checks. */
Step program_step(const Program *program, const StepContext *context, const Limits *limits,
                  Strings args, Arena *arena);

void program_clear(Program *program);
