/* One command in one fresh jail: a job's build, its program, or one of its cases. */
#pragma once

#include "worker/run/task.h"

/* A step that is kept waiting for a CPU may overrun its timeout by this many times as much. */
enum { STEP_GRACE_FACTOR = 3 };

typedef struct Step {
    bool is_build; /* It has the build's limits, and neither secrets nor network. */
    Strings argv;
    Pairs env; /* Added to the job's. */
    JailFiles files;
    const char *layer;
    Content input;
    Content expected_stdout;
    bool keep_scratch;
} Step;

/*
 * Runs the step, and says in `run` how it ended, be that a verdict, a refusal or a fault.
 * Returns the ended jail, which the caller frees, or NULL if there was none.
 */
Jail *step_run(Task *task, const Step *step, RunResult *run);
