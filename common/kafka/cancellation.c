#include "common/kafka/cancellation.h"

#include <jansson.h>
#include <string.h>

#include "common/base/digest.h"
#include "common/base/units.h"

enum { CANCELLATION_VERSION = 1 };

int cancellation_send(Producer *producer, const Topics *topics, const Cancellation *cancellation,
                      Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    json_t *ends = json_object();
    FOR_EACH (end, cancellation->ends)
        json_object_set_new(ends,
                            arena_printf(&arena, "%s:%lld", end->topic, (long long)end->partition),
                            json_integer(end->offset));
    json_auto_t *json = json_pack("{si s[{ss? ss? so sI}]}", "version", CANCELLATION_VERSION,
                                  "cancel", "batch", cancellation->batch, "id", cancellation->id,
                                  "ends", ends, "before_ms", (json_int_t)cancellation->before_ms);
    if (!json)
        return error_set(error, -EINVAL, "a batch's name and a job's id must be UTF-8");
    AUTO(free) char *text = json_dumps(json, JSON_COMPACT);
    AUTO(buffer_clear) Buffer key = {0};
    buffer_append(&key, "", 1);
    buffer_printf(&key, "%s", random_id().hex);
    Record record = {topics->batches, buffer_bytes(&key), bytes_of(text), CANCELLATION_TYPE};
    return producer_send(producer, &record, error);
}

static void parse_ends(Cancellation *cancellation, json_t *ends, Arena *arena) {
    const char *place;
    json_t *offset;
    json_object_foreach (ends, place, offset) {
        const char *colon = strrchr(place, ':');
        Source end = {.offset = json_integer_value(offset)};
        if (!colon || integer_parse(colon + 1, &end.partition, NULL) < 0 || end.offset <= 0)
            continue;
        end.topic = arena_bytes(arena, (Bytes){place, (size_t)(colon - place)}).data;
        *LIST_ADD(arena, &cancellation->ends) = end;
    }
}

Cancellations cancellations_parse(Bytes value, Arena *arena) {
    Cancellations all = {0};
    json_auto_t *json = json_loadb(value.data, value.size, 0, NULL);
    if (json_integer_value(json_object_get(json, "version")) != CANCELLATION_VERSION)
        return all;
    size_t index;
    json_t *item;
    json_array_foreach (json_object_get(json, "cancel"), index, item) {
        const json_t *id = json_object_get(item, "id");
        Cancellation one = {arena_text(arena, json_string_value(json_object_get(item, "batch"))),
                            arena_text(arena, json_string_value(id))};
        one.before_ms = json_integer_value(json_object_get(item, "before_ms"));
        parse_ends(&one, json_object_get(item, "ends"), arena);
        /* An id that cannot be read must not widen it to the whole batch. */
        if (one.ends.count && (one.id || (one.batch && (!id || json_is_null(id)))))
            *LIST_ADD(arena, &all) = one;
    }
    return all;
}
