/* Judges a program's whole output as it streams past, in constant memory. */
#pragma once

#include "common/model/job.h"

enum { COMPARE_MAX_NUMBER_BYTES = 400 }; /* "%f" of the largest double fits. */

/* Set the first three members in a zeroed Comparison. */
typedef struct Comparison {
    Compare mode;
    double tolerance; /* Absolute, or relative to the expected number if that is larger. */
    Bytes expected;

    bool differs;
    uint64_t newlines; /* In the output, before the first difference. */
    size_t position;   /* In `expected`: what comes before it has been matched. */
    size_t token_size; /* Of the output's unfinished token. */
    bool token_differs;
    char token[COMPARE_MAX_NUMBER_BYTES];
} Comparison;

void comparison_feed(Comparison *comparison, Bytes output);
/* Whether the output matched. If not, `difference` says where, quoting nothing of the output. */
bool comparison_finish(Comparison *comparison, Error *difference);

/* Whether a stream ends with a marker, white space aside. Set `marker` in a zeroed Ending. */
typedef struct Ending {
    const char *marker;
    Buffer tail;
} Ending;

void ending_feed(Ending *ending, Bytes output);
/* Frees what the Ending holds. */
bool ending_finish(Ending *ending);
