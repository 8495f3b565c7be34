/* Transactions, and reads of the committed offsets. They block, so they run as errands. */
#pragma once

#include "worker/fleet/fleet.h"

typedef struct Committer Committer;

Committer *committer_new(Fleet *fleet);
void committer_free(Committer *committer);

/* The delivery ports. `context` is the Fleet. */
void committer_commit(void *context, const Commit *commit);
void committer_load(void *context, Mark *marks, size_t count);
