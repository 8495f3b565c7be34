/* One command in one fresh jail: a job's program, one of its cases, its build, or a layer's. */
#pragma once

#include "worker/run/task.h"

/* A step that is kept waiting for a CPU may overrun its timeout by this many times as much. */
enum { STEP_GRACE_FACTOR = 9 };

typedef enum StepKind {
    STEP_PROGRAM,
    STEP_BUILD, /* It has the job's variables, but neither its secrets nor its network. */
    STEP_LAYER, /* Other jobs will share what it makes, so it has nothing of the job's. */
} StepKind;

typedef struct Step {
    StepKind kind;
    const Limits *limits; /* All but cpu_time are set. */
    Strings argv;
    Pairs env; /* Added to the usual variables. */
    JailFiles files;
    const char *layer;
    Content input;
    Content expected_stdout;
    bool keep_scratch;
    Strings hosts; /* To reach through the proxy. A layer's are the operator's own. */
    /* With `hosts`: every attempt is added here, in the result's arena. */
    Connections *connections;
} Step;

/*
 * Runs the step, and says in `run` how it ended, be that a verdict, a refusal or a fault. Text is
 * in the result's arena. Returns the ended jail, which the caller frees, or NULL if there was none.
 */
Jail *step_run(Task *task, const Step *step, RunResult *run);
