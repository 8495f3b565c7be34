/* Kafka's admin requests: making Mayfly's topics, and reading their configuration. */
#pragma once

#include "producer-cli/client/cluster/cluster.h"

#define RETENTION_MS (INT64_C(90) * 24 * 60 * 60 * 1000)

typedef struct TopicPlan {
    const char *name;
    bool compacted; /* A small table with one partition, as opposed to a stream of records. */
} TopicPlan;

typedef LIST(TopicPlan) TopicPlans;

TopicPlans admin_plan_topics(const Topics *topics, Arena *arena);

/* Returns how many brokers there are, and the id of one. */
int admin_count_brokers(Cluster *cluster, int32_t *any_id, Error *error);

/* Returns 1 if it made the topic, or 0 if that was there. */
int admin_create_topic(Cluster *cluster, TopicPlan plan, int partitions, int replication,
                       Error *error);
int admin_grow_topic(Cluster *cluster, const char *topic, int partitions, Error *error);

typedef struct AdminConfig {
    Pairs in_force;
    Pairs own; /* Those that are set on the topic itself. */
} AdminConfig;

/* For a broker, `name` is its id. */
int admin_read_config(Cluster *cluster, rd_kafka_ResourceType_t type, const char *name,
                      Arena *arena, AdminConfig *config, Error *error);
/* The value as a number, or -1. */
int64_t admin_config_number(const AdminConfig *config, const char *name);

/* A setting without which Mayfly cannot work and that the topic lacks, or a zeroed Pair. */
Pair admin_missing_setting(TopicPlan plan, const AdminConfig *config, Arena *arena);

/* Replaces all of the topic's own settings. */
int admin_write_config(Cluster *cluster, const char *topic, Pairs own, Error *error);
