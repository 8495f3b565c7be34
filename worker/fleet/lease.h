/* A ticket's requests to Redis. Each is one script, so it is atomic, and each bears repeating. */
#pragma once

#include "worker/fleet/work.h"

typedef struct Leases Leases;

/* Adds the scripts to `redis`. Free it with free(). */
Leases *leases_new(Redis *redis);
/* The delivery port. `context` is the Fleet. */
void lease_ask(void *context, Ticket *ticket, Request request);
