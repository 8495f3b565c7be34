/* A command's connections to Kafka and Redis. */
#pragma once

#include "common/kafka/reader.h"
#include "common/kafka/wire.h"
#include "common/redis/redis.h"

typedef struct Cluster {
    const Settings *settings;
    const Topics *topics;
    Wire *wire;
    Producer *producer;
    rd_kafka_t *client; /* The producer's, for metadata and admin requests. */
    Reader *reader;
    Redis *redis; /* Connects when it is first used. */
} Cluster;

/* Makes the clients, and waits for nothing. */
int cluster_new(Cluster **out, const Settings *settings, Error *error);
/* The same, and checks that Kafka answers and has the topics. */
int cluster_open(Cluster **out, const Settings *settings, Error *error);
/* The same, with a reader that suits long scans. */
int cluster_open_for_scans(Cluster **out, const Settings *settings, Error *error);
void cluster_free(Cluster *cluster);
DEFINE_AUTO(Cluster, cluster_free)

/* Cancels what has been sent so far of one job, or with no `id` of the batch. If `only`
 * has a topic, it covers that record and none after it, and the caller flushes the producer. */
int cluster_cancel(Cluster *cluster, const char *batch, const char *id, Source only, Error *error);

/* How many workers are in the consumer group, by Kafka's account. */
int cluster_count_workers(Cluster *cluster, Error *error);
