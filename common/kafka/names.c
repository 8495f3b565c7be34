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

JobLetter letter_of(const rd_kafka_message_t *message) {
    return (JobLetter){
        rd_kafka_topic_name(message->rkt),
        message->partition,
        message->offset,
        rd_kafka_message_timestamp(message, NULL),
        message_key(message),
        message_value(message),
        message_header(message, HEADER_BATCH),
        message_header(message, HEADER_SESSION),
        message_header(message, HEADER_TENANT),
        message_header(message, HEADER_WEIGHT),
        message_header(message, HEADER_MAX_RUNNING),
    };
}

JobLetter letter_copy(const JobLetter *letter, Arena *arena) {
    JobLetter copy = *letter;
    Bytes *parts[] = {&copy.key,    &copy.value,  &copy.batch,      &copy.session,
                      &copy.tenant, &copy.weight, &copy.max_running};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        *parts[i] = arena_bytes(arena, *parts[i]);
    return copy;
}

RecordNames letter_names(const JobLetter *letter, const Job *job, Arena *arena) {
    RecordNames names = {
        arena_printf(arena, "%s:%d:%lld:%lld", letter->topic, letter->partition,
                     (long long)letter->offset, (long long)letter->timestamp_ms),
        usable_name(arena, job ? bytes_of(job->id) : letter->key),
        usable_name(arena, job ? bytes_of(job->batch) : letter->batch),
        usable_name(arena, job ? bytes_of(job->session) : letter->session),
    };
    if (!names.id)
        names.id = arena_printf(arena, "%.32s", sha256_of(bytes_of(names.record)).hex);
    return names;
}

RecordNames record_names(const rd_kafka_message_t *message, const Job *job, Arena *arena) {
    JobLetter letter = letter_of(message);
    return letter_names(&letter, job, arena);
}
