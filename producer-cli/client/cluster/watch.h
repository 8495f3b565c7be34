/* Tells someone who is waiting for results why none come: no worker, no Redis or no Kafka. */
#pragma once

#include "producer-cli/client/cluster/cluster.h"

typedef enum Trouble { TROUBLE_NONE, TROUBLE_KAFKA, TROUBLE_NO_WORKER, TROUBLE_REDIS } Trouble;

/* A zeroed Watch starts at its first check. */
typedef struct Watch {
    int64_t next_check_ms;
    Trouble trouble;
    int64_t trouble_since_ms;
    Error cause;
} Watch;

/* Call when there is news of the fleet, or new work for it. */
void watch_reset(Watch *watch);

/* Call while waiting. After a few quiet seconds it looks, and says each new trouble once. */
void watch_check(Watch *watch, Cluster *cluster);
