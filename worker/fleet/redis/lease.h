/* The runner's requests to Redis. Each is one call of lease.lua, so it is atomic. */
#pragma once

#include "common/redis/async.h"
#include "worker/fleet/hub.h"
#include "worker/fleet/work.h"

typedef struct Leases {
    Hub *hub;
    const Settings *settings;
    const char *script; /* From lease_add_script(). */
    RedisAsync *redis;
} Leases;

/* Adds lease.lua to `redis`, and returns its digest. */
const char *lease_add_script(Redis *redis);
/* The runner's `ask` port. */
void lease_ask(const Leases *leases, Work *work, LeaseRequest request);
