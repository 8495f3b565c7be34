/*
 * Works out ledgers that Kafka has lost, or that describe a log that is gone. A job record is
 * finished if an audit record names its position and its timestamp.
 */
#pragma once

#include "common/base/pool.h"
#include "common/kafka/notebook.h"
#include "common/kafka/wire.h"

typedef struct RebuildParts {
    const Settings *settings;
    Wire *wire;
    Notebook *notebook;
    Pool *pool; /* The one that it runs on. It gives up when that closes. */
} RebuildParts;

/* Which of a partition's records were finished when it was made. */
typedef struct Audited {
    Place place;
    int64_t first;
    size_t count;
    uint8_t *bits; /* The caller frees them. */
} Audited;

/*
 * Fills in each Audited, whose place is set. It reads those partitions and every audit record, and
 * needs four bytes for each job record.
 */
int audited_read(RebuildParts parts, Audited *all, size_t count, Error *error);
bool audited_has(const Audited *audited, int64_t offset);
/* Where many jobs are unfinished, the ledger is right only together with the Audited. */
void audited_to_ledger(const Audited *audited, Ledger *ledger);
