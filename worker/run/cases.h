/* Runs a job's program, once or for each of its cases, and judges what it did. */
#pragma once

#include "worker/run/program.h"

/* A job whose program is built. */
typedef struct Grading {
    const Job *job;
    StepContext *context;
    const Program *program;
    const RunTerminal *terminal; /* For a shell. */
    Result *result;
} Grading;

/* Lists every case in the result as skipped, which is what it stays unless it runs. */
void cases_skip(const Job *job, Result *result);

/* Sets the result's verdict, cases and files. */
void cases_run(const Grading *grading);
