/*
 * Reads committed records from one topic, without a consumer group. For one thread at a time.
 *
 * To wait for a result and never miss it: take topic_end_offsets(), produce the job, and read from
 * those offsets. The reader can start at any time after the first step.
 */
#pragma once

#include "common/kafka/topics.h"

typedef struct Reader Reader;

/* Starts to connect, and does not wait. */
int reader_new(const Settings *settings, Reader **reader, Error *error);
/* The same for reading much of a topic in little memory: it fetches only a few megabytes ahead. */
int reader_new_frugal(const Settings *settings, Reader **reader, Error *error);
/* With these Kafka properties as its defaults. The list ends with a zeroed Pair. */
int reader_new_with(const Settings *settings, const Pair *defaults, Reader **reader, Error *error);
void reader_free(Reader *reader);
DEFINE_AUTO(Reader, reader_free)

rd_kafka_t *reader_client(Reader *reader);

/*
 * Reads every partition of `topic`, in place of whatever was being read. A partition that `from`
 * does not cover, such as one that is added later, is read from its beginning, and so is one whose
 * offset has expired. An empty `from` therefore scans the topic.
 */
int reader_start(Reader *reader, const char *topic, Offsets from, Error *error);

/* The same for one partition. `offset` may be RD_KAFKA_OFFSET_BEGINNING. */
int reader_start_partition(Reader *reader, const char *topic, int32_t partition, int64_t offset,
                           Error *error);

/* Fetches nothing more, until the next start. */
void reader_stop(Reader *reader);

/*
 * Returns 1 and a record, which lives until the next call on this reader. Returns 0 after
 * `timeout_ms`, and once, early, when reader_caught_up() becomes true. An outage is not a failure:
 * reading goes on when the cluster is back.
 */
int reader_next(Reader *reader, int timeout_ms, const rd_kafka_message_t **message, Error *error);

/* Whether each partition's end has been reached at least once since the start. */
bool reader_caught_up(const Reader *reader);

/*
 * For a scan: returns 1 and a record, or 0 once caught up. Fails if the cluster stops answering.
 */
int reader_scan(Reader *reader, const rd_kafka_message_t **message, Error *error);

/* Absent if the record has no such header. */
Bytes message_header(const rd_kafka_message_t *message, const char *name);
bool message_header_is(const rd_kafka_message_t *message, const char *name, const char *value);
Bytes message_key(const rd_kafka_message_t *message);
Bytes message_value(const rd_kafka_message_t *message);
