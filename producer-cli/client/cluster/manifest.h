/*
 * What the senders of a batch have said of it, so that a reader knows whether more jobs will come.
 * Each keeps one record in the batches topic. docs/wire-format.md has the format.
 */
#pragma once

#include "producer-cli/client/cluster/cluster.h"

/* The jobs that one `submit` or one `map` adds to a batch. */
typedef struct ManifestPart {
    const char *batch;
    const char *first_id; /* Names the part, so that sending it again replaces its record. */
    size_t count;
    bool sent; /* Every job of the part has been. */
    /* Only whoever made the name up knows that nothing came before. Others pass on what was set. */
    json_t *start_offsets;
} ManifestPart;

json_t *manifest_part_to_json(const ManifestPart *part);
Record manifest_record(const Cluster *cluster, const char *batch, const char *first_id,
                       const json_t *part, Arena *arena);

/* A zeroed Manifest is that of an unknown batch: its offsets are the topics' beginnings. */
typedef struct Manifest {
    json_t *parts;         /* From a first id to a part's JSON. */
    json_t *start_offsets; /* Nothing of the batch lies before them. */
    size_t stamp;          /* Changes whenever a sender writes. */
} Manifest;

/* Returns 1 if the batch has one. `reader` is left on the batches topic. */
int manifest_load(Manifest *manifest, Reader *reader, const Topics *topics, const char *batch,
                  Error *error);
/* These take in one record of the batches topic, and one part. */
void manifest_add_record(Manifest *manifest, const char *batch, const rd_kafka_message_t *message);
void manifest_add_part(Manifest *manifest, const char *first_id, json_t *part);

/* 0 if there is no such part. */
size_t manifest_part_count(const Manifest *manifest, const char *first_id);
/* Whether some sender has not said that it is done. */
bool manifest_is_open(const Manifest *manifest);
/* How many jobs the parts have together. Parts may share jobs, so that can be too many. */
size_t manifest_count(const Manifest *manifest);
/* How many jobs are known to be lacking, given that `seen` have been sent. */
size_t manifest_unsent(const Manifest *manifest, size_t seen);

/* Takes the topics' present ends as the start offsets. */
int manifest_start_now(Manifest *manifest, Cluster *cluster, Error *error);
Offsets manifest_offsets(const Manifest *manifest, const char *topic, Arena *arena);
/* Starts `reader` on `topic`, at the start offsets. */
int manifest_start_reader(const Manifest *manifest, Reader *reader, const char *topic,
                          Error *error);
/* Whether the record at `source` lies before the start offsets. */
bool manifest_starts_after(const Manifest *manifest, Source source);

void manifest_clear(Manifest *manifest);

static inline void manifest_clear_at_exit(Manifest *manifest) {
    manifest_clear(manifest);
}
