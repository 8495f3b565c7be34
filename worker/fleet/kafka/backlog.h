/* Asks Kafka now and then where the job topics end. That also shows whether it is there. */
#pragma once

#include "worker/fleet/fleet.h"

typedef struct Backlog Backlog;

Backlog *backlog_new(Fleet *fleet);
void backlog_free(Backlog *backlog);

/* Records without a result in the lane's partitions that this worker owns. */
int64_t backlog_count(Backlog *backlog, Lane lane);
