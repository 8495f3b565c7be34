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

/* Reads the marks' partitions and every audit record, and needs four bytes for each job record. */
int ledgers_rebuild(RebuildParts parts, Mark *marks, size_t count, Error *error);
