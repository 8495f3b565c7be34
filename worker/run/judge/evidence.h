/* All that is known of a step that has ended, but for its output. */
#pragma once

#include "worker/jail/client/jail.h"
#include "worker/run/judge/check.h"
#include "worker/run/plan/plan.h"

typedef struct Evidence {
    const Plan *plan;
    const Language *language; /* Or NULL. */
    const char *subject;      /* "The program", "The build". */
    const char *limits_field; /* The field of the job that sets `limits`. */
    const Limits *limits;
    const char *workdir; /* Or NULL. */
    const char *command;
    const JailSpec *spec; /* Its timeout is below the limit when total_timeout was running out. */
    bool is_build;
    Bytes quotable; /* What a checker has heard from the program. */
    JailOutcome outcome;
    Mismatch mismatch;
    const Connection *refused; /* The first that the proxy refused, or NULL. */
} Evidence;
