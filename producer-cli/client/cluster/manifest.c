#include "producer-cli/client/cluster/manifest.h"

#include <string.h>
#include <sys/param.h>

enum { MANIFEST_VERSION = 2 };

json_t *manifest_part_to_json(const ManifestPart *part) {
    return json_pack("{si,sI,sb,sO*}", "version", MANIFEST_VERSION, "count",
                     (json_int_t)part->count, "sent", part->sent, "start_offsets",
                     part->start_offsets);
}

Record manifest_record(const Cluster *cluster, const char *batch, const char *first_id,
                       const json_t *part, Arena *arena) {
    AUTO(free) char *text = json_dumps(part, JSON_COMPACT);
    AUTO(buffer_clear) Buffer key = {0};
    buffer_append(&key, batch, strlen(batch) + 1);
    buffer_append(&key, first_id, strlen(first_id));
    return (Record){cluster->topics->batches, arena_bytes(arena, buffer_bytes(&key)),
                    arena_bytes(arena, bytes_of(text)), .type = "manifest"};
}

void manifest_add_part(Manifest *manifest, const char *first_id, json_t *part) {
    json_int_t version = json_integer_value(json_object_get(part, "version"));
    json_t *offsets = json_object_get(part, "start_offsets");
    if (version < 1 || version > MANIFEST_VERSION)
        return;
    /* The offsets of version 1 say only where one sender began, so they could hide jobs. */
    if (version > 1 && json_is_object(offsets) && !manifest->start_offsets)
        manifest->start_offsets = json_incref(offsets);
    if (!manifest->parts)
        manifest->parts = json_object();
    json_object_set_nocheck(manifest->parts, first_id, part);
    manifest->stamp++;
}

void manifest_add_record(Manifest *manifest, const char *batch, const rd_kafka_message_t *message) {
    AUTO(arena_clear) Arena arena = {0};
    Bytes key = arena_bytes(&arena, message_key(message));
    if (!key.data || strcmp(key.data, batch) != 0)
        return;
    json_auto_t *part = json_loadb(message->payload, message->len, 0, NULL);
    manifest_add_part(manifest, key.data + MIN(strlen(batch) + 1, key.size), part);
}

int manifest_load(Manifest *manifest, Reader *reader, const Topics *topics, const char *batch,
                  Error *error) {
    manifest_clear(manifest);
    int r = reader_start(reader, topics->batches, (Offsets){0}, error);
    if (r < 0)
        return r;
    const rd_kafka_message_t *message;
    while ((r = reader_scan(reader, &message, error)) > 0)
        manifest_add_record(manifest, batch, message);
    return r < 0 ? r : manifest->parts != NULL;
}

size_t manifest_part_count(const Manifest *manifest, const char *first_id) {
    const json_t *part = json_object_get(manifest->parts, first_id);
    return (size_t)MAX(json_integer_value(json_object_get(part, "count")), 0);
}

typedef struct PartSums {
    size_t all;
    size_t open;
    size_t largest;
    bool is_open;
} PartSums;

static PartSums sum_parts(const Manifest *manifest) {
    PartSums sums = {0};
    const char *first_id;
    json_t *part;
    json_object_foreach (manifest->parts, first_id, part) {
        size_t count = manifest_part_count(manifest, first_id);
        bool is_open = json_is_false(json_object_get(part, "sent"));
        sums = (PartSums){sums.all + count, sums.open + (is_open ? count : 0),
                          MAX(sums.largest, count), sums.is_open || is_open};
    }
    return sums;
}

bool manifest_is_open(const Manifest *manifest) {
    return sum_parts(manifest).is_open;
}

size_t manifest_count(const Manifest *manifest) {
    return sum_parts(manifest).all;
}

size_t manifest_unsent(const Manifest *manifest, size_t seen) {
    PartSums sums = sum_parts(manifest);
    size_t promised = MAX(sums.largest, MIN(sums.all, seen + sums.open));
    return promised > seen ? promised - seen : 0;
}

int manifest_start_now(Manifest *manifest, Cluster *cluster, Error *error) {
    manifest_clear(manifest);
    manifest->start_offsets = json_object();
    const Topics *topics = cluster->topics;
    const char *names[] = {topics->jobs, topics->interactive, topics->results, topics->audit};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (json_object_get(manifest->start_offsets, names[i]))
            continue;
        AUTO(arena_clear) Arena arena = {0};
        Offsets offsets = {0};
        int r = topic_end_offsets(cluster->client, names[i], &arena, &offsets, error);
        if (r < 0)
            return r;
        json_t *list = json_array();
        FOR_EACH (offset, offsets)
            json_array_append_new(list, json_integer(*offset));
        json_object_set_new(manifest->start_offsets, names[i], list);
    }
    return 0;
}

Offsets manifest_offsets(const Manifest *manifest, const char *topic, Arena *arena) {
    Offsets offsets = {0};
    const json_t *list = json_object_get(manifest->start_offsets, topic);
    for (size_t i = 0; i < json_array_size(list); i++)
        *LIST_ADD(arena, &offsets) = MAX(json_integer_value(json_array_get(list, i)), 0);
    return offsets;
}

int manifest_start_reader(const Manifest *manifest, Reader *reader, const char *topic,
                          Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    return reader_start(reader, topic, manifest_offsets(manifest, topic, &arena), error);
}

bool manifest_starts_after(const Manifest *manifest, Source source) {
    const json_t *list = json_object_get(manifest->start_offsets, source.topic);
    return source.offset < json_integer_value(json_array_get(list, (size_t)source.partition));
}

void manifest_clear(Manifest *manifest) {
    json_decref(manifest->parts);
    json_decref(manifest->start_offsets);
    *manifest = (Manifest){0};
}
