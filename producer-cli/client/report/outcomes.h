/*
 * The result that counts for each job of a batch: its first verdict, or else the result of its
 * last record. Kafka's job topics say which jobs there are, so a batch needs no manifest.
 */
#pragma once

#include "producer-cli/client/batch/id_table.h"
#include "producer-cli/client/batch/spool.h"
#include "producer-cli/client/records/history.h"
#include "producer-cli/client/report/tally.h"

/* Set the first group and zero the rest. */
typedef struct Outcomes {
    History *history;
    bool wait;          /* Until the batch is finished. */
    ResultVisit *visit; /* Called once per job that has a result. May be NULL. */
    /* Called several times a second while it waits. May be NULL. A failure ends the wait. */
    int (*on_wait)(const struct Outcomes *outcomes, void *context, Error *error);
    void *context;

    Tally tally;
    IdTable ids; /* `mark` is of its last record's source, and `place` is in `held`, plus one. */
    Spool names; /* The id of each job that was sent. */
    Spool held;  /* Results that a verdict may yet replace. */
    size_t answered;
    size_t nameless; /* Results with no id. */
    Arena arena;
    Offsets surveyed[2]; /* Of each lane: where the last survey ended. */
} Outcomes;

/* Before reading: counts a job as sent, where no job topic says so. */
int outcomes_expect(Outcomes *outcomes, const char *id, Error *error);

/* It blocks. Fails with -ENOENT for a batch of which there is no trace. */
int outcomes_read(Outcomes *outcomes, Error *error);

/* How many jobs the batch has, sent or not. */
size_t outcomes_total(const Outcomes *outcomes);
/* How many jobs were sent and have no result yet. */
size_t outcomes_missing(const Outcomes *outcomes);
/* How many the manifest counts that have not been sent. */
size_t outcomes_unsent(const Outcomes *outcomes);
/* False while a sender has more to send, even if it has not said how many. */
bool outcomes_is_sent(const Outcomes *outcomes);
/* Whether all was sent, and every job has a result. */
bool outcomes_is_finished(const Outcomes *outcomes);

/* {"batch", "total", "done", "counts", "unsent", "missing", "finished"}. */
json_t *outcomes_to_json(const Outcomes *outcomes);

/* Gives the missing ids one at a time, from a `place` of 0. Returns 0 after the last. */
int outcomes_next_missing(Outcomes *outcomes, uint64_t *place, const char **id, Error *error);

void outcomes_clear(Outcomes *outcomes);

static inline void outcomes_clear_at_exit(Outcomes *outcomes) {
    outcomes_clear(outcomes);
}
