/* Mayfly's topics: their names, whether they exist, and where they end. */
#pragma once

#include "common/kafka/client.h"

enum { TOPIC_NAME_MAX = 249 };

typedef struct Topics {
    char jobs[TOPIC_NAME_MAX + 1];
    char interactive[TOPIC_NAME_MAX + 1];
    char results[TOPIC_NAME_MAX + 1];
    char audit[TOPIC_NAME_MAX + 1]; /* The same as `results`, unless a setting parts them. */
    char schemas[TOPIC_NAME_MAX + 1];
    char batches[TOPIC_NAME_MAX + 1];
} Topics;

/* Fails for a name that Kafka would refuse. */
int topics_init(Topics *topics, const Settings *settings, Error *error);

/*
 * Checks that the cluster answers and has every topic, within the connect timeout. -ENOENT means
 * that a topic is missing, -EACCES that the login or the access was refused.
 */
int topics_check(const Topics *topics, rd_kafka_t *client, Error *error);

/* Returns how many partitions a topic has, or fails as topics_check() does. */
int topic_partition_count(rd_kafka_t *client, const char *topic, Error *error);
int topic_count_partitions_within(rd_kafka_t *client, const char *topic, int timeout_ms,
                                  Error *error);

/* One offset for each partition of a topic, indexed by partition. */
typedef LIST(int64_t) Offsets;

/* Offsets at or before every record that is produced after this call. */
int topic_end_offsets(rd_kafka_t *client, const char *topic, Arena *arena, Offsets *offsets,
                      Error *error);

/*
 * A time, `least_ms` if that will do, which is after the timestamp of every record below `ends`,
 * whatever their senders' clocks said. 0 if it finds none.
 */
int64_t topic_time_after(rd_kafka_t *client, const char *topic, Offsets ends, int64_t least_ms);
