/* Code in a language, or a bare command, with its files: built once, and then run many times. */
#pragma once

#include "worker/run/files/layer.h"
#include "worker/run/step/step.h"

typedef struct Program {
    const ProgramPlan *plan;
    Bytes code;
    Strings argv;    /* Follows the language's command, if there is one. */
    JailFiles files; /* As LIST_ADD made it in the context's arena. */
    Variables variables;
    Layer *packages; /* The lockfile's, or NULL. */

    const char *code_file; /* Set by program_add_code. */
    Jail *build;           /* Set by program_build. What it made is read-only in later jails. */
} Program;

/* Adds the code to the files, once the others are all there. */
void program_add_code(Program *program, StepContext *context);

/*
 * Builds the program, if its language has a build, and points `build` at the report of that.
 * On failure it says in `verdict` what that means for the job.
 */
bool program_build(Program *program, StepContext *context, RunResult **build, RunResult *verdict);

/* A step that runs the program with further arguments. The caller adds input and checks. */
Step program_step(const Program *program, const StepContext *context, const Limits *limits,
                  Strings args, Arena *arena);

void program_clear(Program *program);
