/*
 * Cancellations as Kafka keeps them, so that workers can put them back into a Redis that lost them.
 * A record in the batches topic, with the header mayfly-type=cancellation, holds one or more:
 *
 *   {"version": 1, "cancel": [{"batch": "b", "id": "7", "ends": {"TOPIC:PARTITION": 17, ...},
 *                              "before_ms": 1700000000000}]}
 *
 * With a null id it is the whole batch. The key is a zero byte and then something unique, so
 * compaction keeps the record, and it is no batch's name.
 */
#pragma once

#include "common/kafka/producer.h"
#include "common/kafka/topics.h"
#include "common/model/result.h"

typedef struct Cancellation {
    const char *batch;
    const char *id;
    LIST(Source) ends; /* It covers the records below these. */
    /* Unless 0, all their timestamps are below this, which tells them from a later topic's. */
    int64_t before_ms;
} Cancellation;

typedef LIST(Cancellation) Cancellations;

#define CANCELLATION_TYPE "cancellation"

/* Queues the record. It counts once the producer is flushed. */
int cancellation_send(Producer *producer, const Topics *topics, const Cancellation *cancellation,
                      Error *error);

/* Those in a record's value. Whatever is malformed, or of another version, is left out. */
Cancellations cancellations_parse(Bytes value, Arena *arena);
