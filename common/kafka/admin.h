/*
 * Kafka's admin requests. Each blocks. -EPERM means that the broker answered with a refusal, as a
 * managed service does for a setting that it does not offer.
 */
#pragma once

#include "common/kafka/client.h"

typedef struct NewTopic {
    const char *name;
    int partitions;
    int replication;
    Pairs config;
} NewTopic;

/* Returns 1 if it made the topic, or 0 if that was there. `only_ask` makes nothing. */
int admin_create_topic(rd_kafka_t *client, NewTopic topic, bool only_ask, Error *error);
int admin_grow_topic(rd_kafka_t *client, const char *topic, int partitions, Error *error);

/* Returns how many brokers there are. */
int admin_count_brokers(rd_kafka_t *client, Error *error);
/* Returns how many copies the topic's least replicated partition has. */
int admin_count_replicas(rd_kafka_t *client, const char *topic, Error *error);

typedef struct AdminConfig {
    Pairs in_force;
    Pairs own; /* Those that are set on the topic itself. */
} AdminConfig;

int admin_read_config(rd_kafka_t *client, const char *topic, Arena *arena, AdminConfig *config,
                      Error *error);
/* The value as a number, or -1. */
int64_t admin_config_number(const AdminConfig *config, const char *name);
/* Replaces all of a topic's own settings. Of two with one name, the later wins. */
int admin_write_config(rd_kafka_t *client, const char *topic, Pairs own, Error *error);
