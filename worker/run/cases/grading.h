/* A job whose programs are built. */
#pragma once

#include "worker/run/cases/checker.h"

/* Where the hook that calls an entry point leaves the value, in scratch. */
#define RETURNED_FILE ".returned"

typedef struct Grading {
    const Job *job;
    StepContext *context;
    const Program *program;
    const RunTerminal *terminal; /* For a shell. */
    Result *result;
    Checker *checker; /* Or NULL. */
} Grading;
