/* Compares a program's whole output with the expected one as it streams past, in constant memory.
 */
#pragma once

#include "common/model/job.h"

enum { COMPARE_MAX_NUMBER_BYTES = 400 }; /* "%f" of the largest double fits. */

typedef struct CompareRules {
    Compare mode;
    double tolerance; /* Absolute, or relative to the expected number if that is larger. */
    bool loose_integers;
    bool ignore_case;
} CompareRules;

/* For two finite numbers. */
bool compare_is_close(const CompareRules *rules, double got, double wanted);

/* Set the first members in a zeroed Comparison. */
typedef struct Comparison {
    CompareRules rules;
    Bytes expected;
    bool crlf_is_lf; /* In `expected`. */

    bool parted; /* The output is no longer a plain copy of the start of `expected`. */
    bool differs;
    size_t position;           /* In `expected`: what comes before it has been matched. */
    uint64_t newlines, column; /* Where the output's latest word starts, from 0. */
    /* That word. After a difference it is read to its end, to be quoted. */
    char word[COMPARE_MAX_NUMBER_BYTES];
    size_t word_size;
    bool word_differs;
    bool word_is_whole;
} Comparison;

void comparison_feed(Comparison *comparison, Bytes output);

/*
 * Whether the output matched. If not, `difference` says where, and with `quotes` what the program
 * printed there. It never tells anything of the expected output, which may be a hidden answer.
 */
bool comparison_finish(Comparison *comparison, bool quotes, Error *difference);

static inline bool byte_is_space(char byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}
