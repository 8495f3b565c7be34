/*
 * The thread that keeps a catalog up with Kafka, or with the audit file of --local. It reads when
 * someone asks, and otherwise only once more has piled up than it could read in a moment.
 */
#pragma once

#include "producer-cli/gateway/catalog/catalog.h"
#include "producer-cli/gateway/core/archive.h"

typedef struct Follower Follower;

int follower_start(Follower **out, const Settings *settings, Archive *archive, Error *error);

/*
 * Waits so long for the catalog to catch up. Returns how far it has got, in percent: 100 if it is
 * at most a few seconds behind. Fails if the records cannot be read.
 */
int follower_catch_up(Follower *follower, int patience_ms, Error *error);

/* The catalog is the caller's until it unlocks. */
Catalog *follower_lock(Follower *follower);
void follower_unlock(Follower *follower);
