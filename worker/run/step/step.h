/* One command in one fresh jail: a job's program, one of its cases, its build, or a layer's. */
#pragma once

#include "worker/run/step/dialogue.h"
#include "worker/run/step/environment.h"
#include "worker/run/step/terminal.h"

/* A step that is kept waiting for a CPU may overrun its timeout by this many times as much. */
enum { STEP_GRACE_FACTOR = 29 };

typedef enum StepKind {
    STEP_PROGRAM,
    STEP_SERVER, /* An episode's. */
    STEP_CHECKER,
    STEP_BUILD,
    STEP_LAYER, /* Other jobs will share what it makes, so it is off the job's clock. */
} StepKind;

typedef struct Step {
    StepKind kind;
    const Language *language; /* Or NULL. */
    const Limits *limits;     /* All but cpu_time are set. */
    Strings argv;
    Variables variables;
    JailFiles files;
    Jail *build;            /* Shown at JAIL_BUILD. May be NULL. */
    const char *kept_build; /* Or this entry of the build cache is. May be NULL. */
    const char *layer;      /* Shown at JAIL_PACKAGES. May be NULL. */
    const char *user;       /* As in a JailSpec. `limits` say whether the root is writable. */
    const char *workdir;    /* May be NULL. */
    bool scratch_exec;
    bool keep_scratch;
    bool warm;                              /* Try to start from a warm interpreter. */
    const char *warm_tenant, *warm_library; /* Whose it is, and what more it has loaded. Or NULL. */
    Content input;
    const int *input_fd;         /* In place of `input`. May be NULL. */
    Check *check;                /* May be NULL. */
    const RunTerminal *terminal; /* In place of `input` and the pipes. May be NULL. */
    Strings hosts;               /* To reach through the proxy. A layer's are the operator's own. */
    const IndexLogin *login;     /* For a layer's proxy to add. May be NULL. */
    /* With `hosts`: every attempt is added here, in the result's arena. */
    Connections *connections;

    /* Set once it has run. */
    bool ran_warm;
    int64_t charged_ms, waited_ms; /* Its wall time: what counts, and what it waited for a CPU. */
} Step;

/*
 * Runs the step, and says in `run` how it ended, be that a verdict, a refusal or a fault. Text is
 * in the result's arena. Returns the ended jail, which the caller frees, or NULL if there was none.
 */
Jail *step_run(StepContext *context, Step *step, RunResult *run);

/* The same in two halves, for steps that run side by side. NULL if it did not start. */
typedef struct Running Running;
Running *step_start(StepContext *context, Step *step, RunResult *run);
/* Gives a party to a dialogue its jail and its output. */
void step_join(Running *running, Party *party);
Jail *step_finish(Running *running);
