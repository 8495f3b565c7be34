/* A batch in figures: counts, the mean score, causes of failure, times and, by a label, pass@k. */
#pragma once

#include "producer-cli/client/report/outcomes.h"

enum {
    SUMMARY_SLOWEST = 5,
    SUMMARY_CAUSES_MAX = 1000, /* Further ones are counted as "other". */
    SUMMARY_IDS_PER_CAUSE = 3,
};

typedef struct SlowJob {
    char *id;
    Status status;
    int64_t wall_ms;
} SlowJob;

/* Set `label`, or leave it NULL, and zero the rest. */
typedef struct Summary {
    const char *label;
    Tally tally;
    Buffer wall_ms; /* Of int64_t, as is the next: one for each verdict. */
    Buffer cpu_ms;
    SlowJob slowest[SUMMARY_SLOWEST];
    json_t *group_places; /* From a label's value to its place in `groups`. */
    Buffer groups;
    size_t unlabelled;
    double score_sum;
    int64_t with_score;
    json_t *failures; /* From a status and a cause to their entry in the JSON form. */
} Summary;

void summary_add(Summary *summary, const Result *result);

/* `ks` lists the k of each pass@k. One that some group has too few verdicts for is left out. */
json_t *summary_to_json(Summary *summary, const int64_t *ks, size_t k_count);

/* The same for a batch that has been read, with "batch", "total", "missing" and "finished". */
json_t *summary_of_batch(Summary *summary, const Outcomes *outcomes, const int64_t *ks,
                         size_t k_count);

void summary_clear(Summary *summary);

static inline void summary_clear_at_exit(Summary *summary) {
    summary_clear(summary);
}

/* The chance that k of `samples`, drawn without replacement, include one of the `passed`. */
double pass_at_k(int64_t samples, int64_t passed, int64_t k);
