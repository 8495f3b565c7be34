/* How many jobs lack a result. Consumer lag overstates that behind a long job; a ledger does not.
 */
#pragma once

#include "producer-cli/client/cluster/cluster.h"

typedef struct Backlog {
    int64_t batch;
    int64_t interactive;
    int overrun_count; /* Partitions that end before their ledger, as a recreated one does. */
} Backlog;

/* Reads the workers' committed offsets without joining their group. Running jobs are counted. */
int backlog_read(Cluster *cluster, Backlog *backlog, Error *error);
