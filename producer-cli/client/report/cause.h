/* Why a job did not pass, in a few words that other jobs with the same trouble share. */
#pragma once

#include "common/model/result.h"

/* Both are UTF-8, and may be the program's own words: escape them, and trust them for nothing. */
typedef struct FailureCause {
    char name[80];     /* Such as "ZeroDivisionError", "SIGSEGV" or "output_differs". */
    char example[200]; /* The line that showed it, or else the result's message. */
} FailureCause;

FailureCause failure_cause_of(const Result *result);
/* The same for one case. */
FailureCause failure_cause_of_run(const RunResult *run);
