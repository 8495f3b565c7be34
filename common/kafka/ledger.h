/*
 * Which records of one partition have their result. Jobs finish in any order, so one offset cannot
 * say it. A ledger is the next offset never seen, and what is unfinished below that: the open
 * offsets, which have been read, and the spans, which were passed over to reach other work.
 * Kafka stores the lowest unfinished offset as the group's offset, and the rest as its metadata.
 */
#pragma once

#include "common/base/error.h"
#include "common/base/memory.h"

enum {
    LEDGER_METADATA_MAX = 4096, /* The broker's default offset.metadata.max.bytes. */
    LEDGER_OPEN_MAX = 2000,     /* This many fit if they are close together, and 400 always do. */
    LEDGER_SPANS_MAX = 40,
    LEDGER_BATCH_SPANS_MAX = 24, /* The rest are kept for whole tenants. */
    LEDGER_TENANT_BATCHES_MAX = 16,
};

/* The jobs of one batch of one tenant, by hashes of their names. Batch 0 is all of the tenant's. */
typedef struct Flow {
    uint32_t tenant;
    uint32_t batch;
} Flow;

/* Ledgers store flows, so this must never change. Either name may be absent. */
Flow flow_of(Bytes tenant, Bytes batch);

static inline bool flow_equal(Flow a, Flow b) {
    return a.tenant == b.tenant && a.batch == b.batch;
}

static inline bool flow_covers(Flow whole, Flow part) {
    return whole.tenant == part.tenant && (!whole.batch || whole.batch == part.batch);
}

/* The flow's records in [from, to), of which there are `count`, are all unfinished. */
typedef struct Span {
    Flow flow;
    int64_t from;
    int64_t to;
    int64_t count;
} Span;

/* A zeroed Ledger has seen nothing. */
typedef struct Ledger {
    int64_t next;
    /* Set by a rebuild that did not fit: below this, audit records name further finished jobs. */
    int64_t audited_until;
    size_t span_count;
    Span spans[LEDGER_SPANS_MAX];
    size_t open_count;
    int64_t open[LEDGER_OPEN_MAX]; /* Ascending, and all below `next`. */
} Ledger;

bool ledger_is_open(const Ledger *ledger, int64_t offset);
/* True also for an offset below `next` that never held a record. */
bool ledger_is_finished(const Ledger *ledger, int64_t offset, Flow flow);
/* The lowest offset at or after `from` that is open or was never seen. */
int64_t ledger_first_open(const Ledger *ledger, int64_t from);
/* Whether a record that is still to be read lies below `audited_until`. */
bool ledger_needs_audit(const Ledger *ledger);
/* Records that lack a result, given the partition's first offset and the one after its last. */
int64_t ledger_backlog(const Ledger *ledger, int64_t low, int64_t high);

/* Whether one more offset can be opened. */
bool ledger_has_room(const Ledger *ledger);
/* Notes an unfinished record that was read. It needs room, unless it is open already. */
void ledger_open(Ledger *ledger, int64_t offset);
/* Finishes the open offsets in [from, to). `to` may be beyond `next`, but `from` may not. */
void ledger_close(Ledger *ledger, int64_t from, int64_t to);

/* The span of exactly this flow, or NULL. */
const Span *ledger_span(const Ledger *ledger, Flow flow);
/*
 * Adds a record at the end of the flow's span. Returns false if there is neither a span nor room
 * for one. While a span exists, every later record of its flow has to join it.
 */
bool ledger_defer(Ledger *ledger, Flow flow, int64_t offset);
/* Cuts the flow's span below `offset`, where it had `count` records. An empty span goes. */
void ledger_cut_span(Ledger *ledger, Flow flow, int64_t offset, int64_t count);

/* Appends the commit metadata to `metadata`, and returns the offset to commit with it. */
int64_t ledger_encode(const Ledger *ledger, Buffer *metadata);
/*
 * Reads a committed offset (negative for none) and its metadata. Metadata that is not Mayfly's, as
 * after an operator's reset, leaves the offset alone. Returns -EBADMSG if it is damaged or newer.
 */
int ledger_decode(Ledger *ledger, int64_t offset, Bytes metadata, Error *error);
