/* The runner's requests to Redis for one job. */
#pragma once

#include "worker/fleet/redis/script.h"
#include "worker/fleet/work.h"

/* The runner's `ask` port. */
void lease_ask(const FleetScript *script, Work *work, LeaseRequest request);
/* Reads an answer that gives the work a new lease, and takes its history from it. */
LeaseAnswer lease_read_grant(Work *work, const redisReply *reply);
