/* A ticket's requests to Redis. Each is one call of lease.lua, so it is atomic. */
#pragma once

#include "worker/fleet/work.h"

/* Adds lease.lua to `redis`, and returns its digest. */
const char *lease_add_script(Redis *redis);
/* The delivery port. `context` is the Fleet. */
void lease_ask(void *context, Ticket *ticket, Request request);
