#include "common/kafka/names.h"

#include <string.h>

#include "common/base/text.h"
#include "common/kafka/producer.h"
#include "common/kafka/reader.h"

/* A copy of `text` if it will do as a name, else NULL. */
static const char *usable_name(Arena *arena, Bytes text) {
    if (!text.size || text.size > JOB_MAX_NAME_BYTES || !utf8_is_valid(text) ||
        memchr(text.data, '\0', text.size))
        return NULL;
    return arena_bytes(arena, text).data;
}

RecordNames record_names(const rd_kafka_message_t *message, const Job *job, Arena *arena) {
    RecordNames names = {
        arena_printf(arena, "%s:%d:%lld:%lld", rd_kafka_topic_name(message->rkt),
                     message->partition, (long long)message->offset,
                     (long long)rd_kafka_message_timestamp(message, NULL)),
        usable_name(arena, job ? bytes_of(job->id) : message_key(message)),
        usable_name(arena, job ? bytes_of(job->batch) : message_header(message, HEADER_BATCH)),
        usable_name(arena, job ? bytes_of(job->session) : message_header(message, HEADER_SESSION)),
    };
    if (!names.id)
        names.id = arena_printf(arena, "%.32s", sha256_of(bytes_of(names.record)).hex);
    return names;
}
