#include "producer-cli/client/report/batch_list.h"

#include <string.h>
#include <sys/param.h>

#include "common/base/text.h"
#include "common/kafka/cancellation.h"
#include "producer-cli/client/records/local_audit.h"
#include "producer-cli/client/remote/call.h"

typedef struct ListedBatch {
    const char *name;
    Manifest manifest;
    int64_t updated_ms;
} ListedBatch;

typedef struct BatchListing {
    Arena arena;
    LIST(ListedBatch) batches;
    json_t *places; /* From a name to its place in `batches`. */
} BatchListing;

static Manifest *note_writing(BatchListing *listing, const char *name, int64_t time_ms) {
    if (!listing->batches.items || !json_object_get(listing->places, name)) {
        json_object_set_new_nocheck(listing->places, name,
                                    json_integer((json_int_t)listing->batches.count));
        LIST_ADD(&listing->arena, &listing->batches)->name = arena_text(&listing->arena, name);
    }
    ListedBatch *batch =
        &listing->batches.items[json_integer_value(json_object_get(listing->places, name))];
    batch->updated_ms = MAX(batch->updated_ms, time_ms);
    return &batch->manifest;
}

static void take_local(const LocalPart *part, void *listing) {
    manifest_add_part(note_writing(listing, part->batch, part->time_ms), part->first_id,
                      part->json);
}

static int read_topic(BatchListing *listing, Cluster *cluster, Error *error) {
    int r = reader_start(cluster->reader, cluster->topics->batches, (Offsets){0}, error);
    const rd_kafka_message_t *message;
    while (r >= 0 && (r = reader_scan(cluster->reader, &message, error)) > 0) {
        AUTO(arena_clear) Arena arena = {0};
        const char *name = arena_bytes(&arena, message_key(message)).data;
        if (name && utf8_is_valid(bytes_of(name)) &&
            !message_header_is(message, HEADER_TYPE, CANCELLATION_TYPE))
            manifest_add_record(
                note_writing(listing, name, rd_kafka_message_timestamp(message, NULL)), name,
                message);
    }
    return r;
}

static int latest_first(const void *a, const void *b) {
    const ListedBatch *first = a;
    const ListedBatch *second = b;
    if (first->updated_ms != second->updated_ms)
        return first->updated_ms > second->updated_ms ? -1 : 1;
    return strcmp(second->name, first->name);
}

static int ask_gateway(const Settings *settings, json_t **out, Error *error) {
    json_auto_t *answer = NULL;
    int r = remote_json(settings, (RemoteCall){"GET", "/v1/batches"}, &answer, error);
    if (r == 0)
        *out = json_incref(json_object_get(answer, "batches"));
    return r;
}

int batch_list_read(History *history, json_t **out, Error *error) {
    if (history->is_remote)
        return ask_gateway(history->settings, out, error);
    BatchListing listing = {.places = json_object()};
    int r = history->cluster
                ? read_topic(&listing, history->cluster, error)
                : local_audit_each_part(history->settings, take_local, &listing, error);
    if (listing.batches.count)
        qsort(listing.batches.items, listing.batches.count, sizeof(ListedBatch), latest_first);
    json_auto_t *list = json_array();
    FOR_EACH (batch, listing.batches) {
        if (batch->manifest.parts)
            json_array_append_new(
                list, json_pack("{ss,sI,sb,ss?}", "batch", batch->name, "jobs",
                                (json_int_t)manifest_count(&batch->manifest), "sent",
                                !manifest_is_open(&batch->manifest), "updated",
                                batch->updated_ms > 0 ? time_text(batch->updated_ms).text : NULL));
        manifest_clear(&batch->manifest);
    }
    json_decref(listing.places);
    arena_clear(&listing.arena);
    if (r == 0)
        *out = TAKE(list);
    return r;
}
