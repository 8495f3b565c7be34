/*
 * A batch's manifest, which saves its readers from scanning whole topics. It is the value of the
 * batch's name in the batches topic:
 *
 *   {"version": 1, "count": 164, "complete": true, "start_offsets": {"TOPIC": [0, 17, ...], ...}}
 *
 * Nothing of the batch lies before the start offsets, which are listed by partition. `complete`
 * says that all `count` jobs were sent. A reader ignores unknown fields, and other versions.
 */
#pragma once

#include "producer-cli/client/cluster/cluster.h"

/* A zeroed Manifest is that of an unknown batch: its offsets are the topics' beginnings. */
typedef struct Manifest {
    json_t *start_offsets;
    size_t count;
    bool complete;
} Manifest;

/* Returns 1 if the batch has one. */
int manifest_load(Manifest *manifest, Cluster *cluster, const char *batch, Error *error);

/* Takes the topics' present ends as the start offsets. */
int manifest_start_now(Manifest *manifest, Cluster *cluster, Error *error);

/* Queues it on the cluster's producer. */
int manifest_send(const Manifest *manifest, Cluster *cluster, const char *batch, Error *error);

/* Starts `reader` on `topic`, at the start offsets. */
int manifest_start_reader(const Manifest *manifest, Reader *reader, const char *topic,
                          Error *error);

/* Whether the record at `source` lies before the start offsets. */
bool manifest_starts_after(const Manifest *manifest, Source source);

void manifest_clear(Manifest *manifest);

static inline void manifest_clear_at_exit(Manifest *manifest) {
    manifest_clear(manifest);
}
