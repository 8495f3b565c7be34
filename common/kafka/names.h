/* What a job record is called. Every worker, and every client that waits for it, must agree. */
#pragma once

#include <librdkafka/rdkafka.h>

#include "common/model/job.h"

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
RecordNames record_names(const rd_kafka_message_t *message, const Job *job, Arena *arena);
