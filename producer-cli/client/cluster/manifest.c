#include "producer-cli/client/cluster/manifest.h"

enum { MANIFEST_VERSION = 1 };

static void parse(Manifest *manifest, Bytes value) {
    manifest_clear(manifest);
    json_auto_t *json = json_loadb(value.data, value.size, 0, NULL);
    json_int_t version;
    json_int_t count;
    int complete;
    json_t *offsets;
    if (json_unpack(json, "{sI,sI,sb,so}", "version", &version, "count", &count, "complete",
                    &complete, "start_offsets", &offsets) == 0 &&
        version == MANIFEST_VERSION && count >= 0 && json_is_object(offsets))
        *manifest = (Manifest){json_incref(offsets), (size_t)count, complete};
}

int manifest_load(Manifest *manifest, Cluster *cluster, const char *batch, Error *error) {
    manifest_clear(manifest);
    int r = reader_start(cluster->reader, cluster->topics->batches, (Offsets){0}, error);
    if (r < 0)
        return r;
    const rd_kafka_message_t *message;
    while ((r = reader_scan(cluster->reader, &message, error)) > 0)
        if (bytes_equal(message_key(message), bytes_of(batch)))
            parse(manifest, message_value(message));
    return r < 0 ? r : manifest->start_offsets != NULL;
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

int manifest_send(const Manifest *manifest, Cluster *cluster, const char *batch, Error *error) {
    json_auto_t *json = json_pack("{si,sI,sb,sO}", "version", MANIFEST_VERSION, "count",
                                  (json_int_t)manifest->count, "complete", manifest->complete,
                                  "start_offsets", manifest->start_offsets);
    AUTO(free) char *text = json_dumps(json, JSON_COMPACT);
    Record record = {cluster->topics->batches, bytes_of(batch), bytes_of(text), .type = "manifest"};
    return producer_send(cluster->producer, &record, error);
}

int manifest_start_reader(const Manifest *manifest, Reader *reader, const char *topic,
                          Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    Offsets offsets = {0};
    const json_t *list = json_object_get(manifest->start_offsets, topic);
    for (size_t i = 0; i < json_array_size(list); i++) {
        int64_t offset = json_integer_value(json_array_get(list, i));
        *LIST_ADD(&arena, &offsets) = offset > 0 ? offset : 0;
    }
    return reader_start(reader, topic, offsets, error);
}

bool manifest_starts_after(const Manifest *manifest, Source source) {
    const json_t *list = json_object_get(manifest->start_offsets, source.topic);
    return source.offset < json_integer_value(json_array_get(list, (size_t)source.partition));
}

void manifest_clear(Manifest *manifest) {
    json_decref(manifest->start_offsets);
    *manifest = (Manifest){0};
}
