/*
 * The owner of some partitions, as a state machine with no I/O and no clock. It keeps each
 * partition's ledger and notes, and publishes what runners finish. reading.h has what it reads.
 *
 * Kafka decides which result counts: a result is visible only through a transaction that also
 * commits its offset under the group generation that assigned the partition. So nothing that a
 * runner or Redis says or forgets can lose a result or double one.
 */
#pragma once

#include <sys/queue.h>

#include "worker/delivery/windows.h"

enum {
    OWNER_COMMIT_MAX_ENTRIES = 1000,
    /* A running job's attempt is noted after this long. Most jobs have their result by then. */
    OWNER_NOTE_DELAY_MS = 100,
};

/* A record that was read. */
typedef struct Sighting {
    int64_t offset;
    int64_t timestamp_ms;
    Flow flow; /* By its headers, which every worker reads alike. */
} Sighting;

typedef struct OwnedPartition {
    Mark mark;
    int64_t position;        /* Every record below this has been shown since the assignment. */
    int64_t inherited_until; /* The offsets that earlier owners left open are below this. */
    bool loaded;
    Witness latest; /* As far as the records that were read can tell. */
    bool reached_end;
    bool moved;   /* The ledger changed without a result, and Kafka has not heard. */
    bool unnoted; /* The notes changed, and Kafka has not heard. */
} OwnedPartition;

/* A job record that a runner has. */
typedef struct OwnerEntry {
    /* Set by whoever read the record. */
    Place place;
    Sighting record;
    size_t bytes;
    void *peer; /* For the `tell` port. */

    TAILQ_ENTRY(OwnerEntry) link;
    OwnedPartition *home; /* NULL after a rebalance. */
    WindowSeat seat;
    OwnerWord said;
    RunnerWord heard;
    int64_t counted_ms; /* When a step first saw that its attempts differ from the notes, or 0. */
    int noted_attempts; /* As its home's notes have them. */
    uint64_t noted_by;  /* The write that takes them to Kafka. */
} OwnerEntry;

/* One transaction, load or write of notes. */
typedef struct OwnerRequest {
    bool pending;
    unsigned assignment;
    int64_t started_ms;
    int64_t retry_ms;
    Mark *marks;
    size_t mark_count;
} OwnerRequest;

typedef struct Commit {
    OwnerRequest request; /* A load uses it too, so that each sees the last one's effect. */
    OwnerEntry *entries[OWNER_COMMIT_MAX_ENTRIES];
    size_t entry_count;
} Commit;

typedef enum CommitOutcome { COMMIT_DONE, COMMIT_ABORTED, COMMIT_UNKNOWN } CommitOutcome;

/* None may call back before it returns. */
typedef struct OwnerPorts {
    void *context;
    /* Fills in each mark from Kafka's stable offsets. Answered by owner_loaded(). */
    void (*load)(void *context, Mark *marks, size_t count);
    /* Uses the generation of the current assignment. Answered by owner_committed(). */
    void (*commit)(void *context, const Commit *commit);
    /* Stores the marks' notes. Answered by owner_noted(). */
    void (*note)(void *context, const Mark *marks, size_t count);
    /* Has the group assign the partitions afresh. */
    void (*rejoin)(void *context);
    /* The entry's result has become visible. */
    void (*published)(void *context, OwnerEntry *entry);
} OwnerPorts;

typedef struct OwnerOptions {
    size_t read_ahead_bytes;         /* For each lane. */
    void (*tell)(OwnerEntry *entry); /* Passes `said` on to its runner. */
} OwnerOptions;

/* As of the last step. */
typedef struct OwnerCensus {
    size_t waiting[LANE_COUNT];
    size_t waiting_bytes;
    size_t held_bytes;
    size_t unpublished_bytes;
    size_t results;  /* That are ready to publish. */
    int64_t pace_ms; /* The least time between transactions that those allow. */
} OwnerCensus;

/* Others may read it, and set `closing`, after which it takes no partition. */
typedef struct Owner {
    OwnerOptions options;
    OwnerPorts ports;
    bool closing;
    int64_t now_ms;
    TAILQ_HEAD(, OwnerEntry) entries; /* In the order read. */
    OwnerCensus census;
    Windows windows;
    size_t span_turns;

    bool assigned;
    unsigned assignment; /* Changes with each rebalance. */
    OwnedPartition *partitions;
    size_t partition_count;
    bool loaded;   /* The ledgers are known. */
    bool doubting; /* A log has changed under its ledger. */
    int64_t renewed_ms;

    Commit commit;
    OwnerRequest noting;
    uint64_t notes_started, notes_done, notes_needed; /* Writes are numbered from 1. */
} Owner;

#define FOR_EACH_PARTITION(partition, owner)                                                       \
    for (OwnedPartition *partition = (owner)->partitions; /* NOLINT(bugprone-macro-parentheses) */ \
         (partition) && (partition) < (owner)->partitions + (owner)->partition_count;              \
         (partition)++)

void owner_init(Owner *owner, OwnerOptions options, OwnerPorts ports);
/* The entries stay the caller's. */
void owner_clear(Owner *owner);

/* Does whatever the events so far allow. Returns when to step again without one, or INT64_MAX. */
int64_t owner_step(Owner *owner, int64_t now_ms);
/* Whether no count of attempts is on its way to Kafka. */
bool owner_has_noted_all(const Owner *owner);

/* Rebalances are eager: a revocation takes every partition. Its entries become foreign for good. */
void owner_assign(Owner *owner, const Place *places, size_t count);
void owner_revoke(Owner *owner);
/* NULL unless it is assigned. */
OwnedPartition *owner_partition(const Owner *owner, Place place);

typedef enum LoadOutcome {
    LOAD_FAILED,
    LOAD_DONE,
    LOAD_REPLACED, /* Done, with a new ledger for a log that had changed. */
} LoadOutcome;

void owner_loaded(Owner *owner, LoadOutcome outcome);
void owner_committed(Owner *owner, CommitOutcome outcome);
void owner_noted(Owner *owner, bool success);

/* The log has agreed with `next`, and after that with the partition's witness, which it replaces.
 */
void owner_vouch(Owner *owner, Place place, Witness next);
/* A log was truncated or replaced. The owner stores its witnesses, and rejoins. */
void owner_doubt(Owner *owner);

/* The runner has let go of the entry, which is the caller's again. Until then it sets `heard`. */
void owner_drop(Owner *owner, OwnerEntry *entry);
