/* The process that starts one task, adopts its orphans, and waits for it. */
#pragma once

#include <sys/types.h>

#include "worker/jail/protocol/plan.h"
#include "worker/jail/protocol/serve.h"

enum { MINDER_STREAMS = 4 }; /* The standard three, and the side channel or -1. */

/* In memory that the server shares. */
typedef struct MinderReport {
    volatile pid_t command; /* 0 until it leads a session. */
    ServeEnd end;
} MinderReport;

/* In a new child of the server. */
_Noreturn void minder_run(const ServeStart *start, const JailPlan *plan,
                          const int streams[MINDER_STREAMS], MinderReport *report);
