/* Sending records, and learning whether they arrived. For one thread at a time. */
#pragma once

#include "common/kafka/client.h"

#define HEADER_TYPE "mayfly-type"
#define HEADER_BATCH "mayfly-batch"
#define HEADER_SESSION "mayfly-session"
#define HEADER_TENANT "mayfly-tenant"
#define HEADER_WEIGHT "mayfly-weight"
#define HEADER_MAX_RUNNING "mayfly-max-running"

typedef struct Position {
    int32_t partition;
    int64_t offset;
} Position;

/* A record that is ready to send. It owns nothing. */
typedef struct Record {
    const char *topic;
    Bytes key; /* The job's id. */
    Bytes value;
    /* Headers, which let a reader skip a record without decoding it. NULL leaves one out. */
    const char *type; /* "job", "result", "audit", ... */
    const char *batch;
    const char *session;
    /* Unless NULL, set on delivery. It must last until a flush ends or the producer is freed. */
    Position *position;
    /* A job's further headers: whose share of the fleet it uses, and that share. 0 is left out. */
    const char *tenant;
    double weight;
    int64_t max_running;
} Record;

typedef struct Producer Producer;

/*
 * An idempotent producer, with a bounded queue. With a `transactional_id` it is a transactional
 * one, whose caller makes the rd_kafka_*_transaction() calls on producer_client().
 */
int producer_new(const Settings *settings, const char *transactional_id, Producer **producer,
                 Error *error);
/* Drops whatever has not been sent. */
void producer_free(Producer *producer);
DEFINE_AUTO(Producer, producer_free)

/* Serves for metadata and admin requests too. */
rd_kafka_t *producer_client(Producer *producer);

/*
 * Returns the size of the largest value that both the topic and this producer's properties allow.
 * It may have to ask the broker.
 */
int producer_value_limit(Producer *producer, const char *topic, Error *error);

/* The latest timestamp of the records that Kafka has accepted. */
int64_t producer_newest_ms(const Producer *producer);

/* Queues a copy of the record. Waits only while the queue is full. */
int producer_send(Producer *producer, const Record *record, Error *error);

/*
 * Waits until all that was queued has arrived or failed, and reports the first failure since the
 * last call: -EMSGSIZE if the topic refuses a record's size. -EINPROGRESS if records are still on
 * their way after `timeout_ms`, which may be 0, or -1 to wait until each has timed out.
 */
int producer_flush(Producer *producer, int timeout_ms, Error *error);
