/*
 * Which records of one partition have their result. Jobs finish in any order, so one offset cannot
 * say it: a ledger is the next offset never seen, and the open (unfinished) offsets below that.
 * Kafka stores the lowest open offset as the group's offset, and the rest as its metadata.
 */
#pragma once

#include "common/base/error.h"
#include "common/base/memory.h"

enum {
    LEDGER_METADATA_MAX = 4096, /* The broker's default offset.metadata.max.bytes. */
    LEDGER_OPEN_MAX = 600,      /* At five bytes each, this many fit the metadata. */
};

/* A zeroed Ledger has seen nothing. */
typedef struct Ledger {
    int64_t next;
    size_t open_count;
    int64_t open[LEDGER_OPEN_MAX]; /* Ascending, and all below `next`. */
} Ledger;

/* True also for an offset below `next` that never held a record. */
bool ledger_is_finished(const Ledger *ledger, int64_t offset);
/* The lowest unfinished offset at or after `from`. */
int64_t ledger_first_unfinished(const Ledger *ledger, int64_t from);
/* Records that lack a result, given the partition's first offset and the one after its last. */
int64_t ledger_backlog(const Ledger *ledger, int64_t low, int64_t high);

/* Notes an unfinished record. Returns false, and changes nothing, when the ledger is full. */
bool ledger_open(Ledger *ledger, int64_t offset);
/* Finishes the offsets in [from, to). `to` may be beyond `next`, but `from` may not. */
void ledger_close(Ledger *ledger, int64_t from, int64_t to);

/* Appends the commit metadata to `metadata`, and returns the offset to commit with it. */
int64_t ledger_encode(const Ledger *ledger, Buffer *metadata);
/*
 * Reads a committed offset (negative for none) and its metadata. Metadata that is not Mayfly's, as
 * after an operator's reset, leaves the offset alone. Returns -EBADMSG if it is damaged or newer.
 */
int ledger_decode(Ledger *ledger, int64_t offset, Bytes metadata, Error *error);
