/*
 * All that Kafka stores for one partition of a job topic. Its ledger is the workers' group's
 * offset. Its notes are the offset metadata of a second group, which has no members, so that they
 * can be written without a transaction.
 */
#pragma once

#include "common/kafka/ledger.h"
#include "common/model/job.h"

enum { NOTES_JOBS_MAX = 800 };

typedef struct Place {
    Lane lane; /* Each lane is one topic. */
    int32_t partition;
} Place;

static inline bool place_equal(Place a, Place b) {
    return a.lane == b.lane && a.partition == b.partition;
}

/*
 * Tells a log from one that replaced it: the records up to `offset` exist, and `newest_ms` is the
 * latest of their timestamps. Zeroed, it says nothing.
 */
typedef struct Witness {
    int64_t offset;
    int64_t newest_ms;
} Witness;

/* Zeroed, they say nothing. */
typedef struct Notes {
    Witness witness;
    size_t count;
    struct {
        int64_t offset;
        int attempts;
    } jobs[NOTES_JOBS_MAX]; /* The attempts of unfinished jobs, in case Redis loses them. */
} Notes;

typedef struct Mark {
    Place place;
    Ledger ledger;
    Notes notes;
} Mark;

int mark_attempts(const Mark *mark, int64_t offset);
/* Also drops the counts of the jobs that the ledger has finished. */
void mark_set_attempts(Mark *mark, int64_t offset, int attempts);

/* Appends at most LEDGER_METADATA_MAX bytes. Counts that do not fit are left out. */
void notes_encode(const Notes *notes, Buffer *text);
/* Text of another kind or version says nothing. */
void notes_decode(Notes *notes, Bytes text);
