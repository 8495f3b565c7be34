/*
 * Reads and writes the partitions' notes, and checks their logs against them. Every call blocks.
 * Several threads may use one notebook.
 */
#pragma once

#include "common/kafka/mark.h"
#include "common/kafka/topics.h"

typedef struct Notebook Notebook;

/* Starts to connect, and does not wait. `topics` must outlive it. */
int notebook_new(const Settings *settings, const Topics *topics, Notebook **out, Error *error);
void notebook_free(Notebook *notebook);
DEFINE_AUTO(Notebook, notebook_free)

/* It reads uncommitted, so the ends that it sees are the logs' true ends. */
rd_kafka_t *notebook_client(const Notebook *notebook);

/* Fills in the marks' notes. -EACCES means that the cluster refuses the notes' group. */
int notebook_read(Notebook *notebook, Mark *marks, size_t count, Error *error);
int notebook_write(Notebook *notebook, const Mark *marks, size_t count, Error *error);

typedef struct LogCheck {
    Place place;
    int64_t next; /* Of its ledger. */
    Witness witness;
    bool changed; /* The answer: the log is shorter than these say, or holds other records. */
} LogCheck;

/* Each place may occur once. If the cluster does not answer, it fails and finds no change. */
int notebook_check(Notebook *notebook, LogCheck *checks, size_t count);

typedef rd_kafka_topic_partition_list_t PartitionList;
DEFINE_AUTO(PartitionList, rd_kafka_topic_partition_list_destroy)

/* A new list of the marks' partitions, in their order. */
PartitionList *partition_list_of(const Topics *topics, const Mark *marks, size_t count);
/* Requests may reorder a list. */
rd_kafka_topic_partition_t *partition_list_find(PartitionList *list, const Topics *topics,
                                                Place place);

static inline const char *topics_lane(const Topics *topics, Lane lane) {
    return lane == LANE_INTERACTIVE ? topics->interactive : topics->jobs;
}
