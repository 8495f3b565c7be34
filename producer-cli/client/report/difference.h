/* How a second run of a job differs from the first, in status, score and output. */
#pragma once

#include "common/model/result.h"

typedef struct Difference {
    const char *what;
    const char *before;
    const char *after;
} Difference;

typedef LIST(Difference) Differences;

/* For a stream, the difference is its first line that differs. */
Differences differences_between(const Result *before, const Result *after, Arena *arena);
