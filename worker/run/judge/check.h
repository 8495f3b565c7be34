/* Everything that a job asks of its program's stdout: the end marker, and the expected output. */
#pragma once

#include "worker/run/judge/compare.h"

typedef struct Check {
    const char *marker;
    bool quotes; /* A message may show what the program printed. */
    bool marker_seen;
    Buffer tail; /* Held back from the comparisons, since it may end with the marker. */
    /* With the expected output as it was given, and as it was before an editor saved it. */
    Comparison readings[2];
    size_t reading_count;
    Buffer converted;
    Buffer *held; /* The output, for a checker. It stops growing once it is over the bound. */
    size_t max_held_bytes;
} Check;

/* What was wrong with the output. `reason` is NULL if nothing was. */
typedef struct Mismatch {
    const char *reason;
    Error sentence; /* Without its full stop. */
} Mismatch;

/* Set `marker` and `quotes` in a zeroed Check, then call this if there is an expected output. */
void check_expect(Check *check, CompareRules rules, Bytes expected);
/* Or this, to have the output put in `held`. */
void check_hold(Check *check, Buffer *held, size_t max_bytes);
void check_feed(Check *check, Bytes output);
void check_finish(Check *check, Mismatch *mismatch);
void check_clear(Check *check);

static inline void check_clear_at_exit(Check *check) {
    check_clear(check);
}
