/* What a job record is called. Every worker, and every client that waits for it, must agree. */
#pragma once

#include <librdkafka/rdkafka.h>

#include "common/model/job.h"

/* A view of a job record, wherever it came from. */
typedef struct JobLetter {
    const char *topic;
    int32_t partition;
    int64_t offset;
    int64_t timestamp_ms;
    Bytes key;
    Bytes value;
    /* Its headers. */
    Bytes batch;
    Bytes session;
    Bytes tenant;
    Bytes weight;
    Bytes max_running;
} JobLetter;

JobLetter letter_of(const rd_kafka_message_t *message);
/* Shares only the topic with the original. */
JobLetter letter_copy(const JobLetter *letter, Arena *arena);

typedef struct RecordNames {
    const char *record; /* "TOPIC:PARTITION:OFFSET:TIMESTAMP": unique even if a topic is remade. */
    const char *id;     /* Never NULL: a record that gives no usable id gets one from `record`. */
    const char *batch;
    const char *session;
} RecordNames;

/*
 * `job` is what decoding the record left. Where that is NULL, the key and the headers still say
 * who waits for the rejection.
 */
RecordNames letter_names(const JobLetter *letter, const Job *job, Arena *arena);
RecordNames record_names(const rd_kafka_message_t *message, const Job *job, Arena *arena);
