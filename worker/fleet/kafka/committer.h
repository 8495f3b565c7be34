/* The owner's requests to Kafka: transactions, loads and notes. They block, so threads make them.
 */
#pragma once

#include "common/kafka/notebook.h"
#include "common/kafka/wire.h"
#include "worker/delivery/owner.h"
#include "worker/fleet/hub.h"

typedef struct Committer Committer;

typedef struct CommitterParts {
    Hub *hub;
    Owner *owner;
    const Settings *settings;
    Wire *wire;
    rd_kafka_t *consumer;
    Notebook *notebook;
} CommitterParts;

Committer *committer_new(CommitterParts parts);
void committer_free(Committer *committer);

/* The owner's ports. `membership` is that of the current assignment. */
void committer_commit(Committer *committer, const Commit *commit, Bytes membership);
/* Rebuilds and commits the ledgers that are missing, or that do not fit their logs. */
void committer_load(Committer *committer, Mark *marks, size_t count, Bytes membership);
void committer_note(Committer *committer, const Mark *marks, size_t count);

/* While the owner is loaded: whether the record is finished though its ledger could not say so. */
bool committer_is_audited(const Committer *committer, Place place, int64_t offset);
