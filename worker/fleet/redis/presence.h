/* The worker's regular call to Redis: it leaves a report, and learns the time and of cancelling. */
#pragma once

#include "worker/fleet/fleet.h"

typedef struct Presence Presence;

/* Adds a script to `redis`. The calls start with the event loop. */
Presence *presence_new(Fleet *fleet, Redis *redis);
/* Takes the report down. */
void presence_leave(Presence *presence);
void presence_free(Presence *presence);

/* A time since 1970 by Redis's clock, which the whole fleet shares, on the steady clock. */
int64_t presence_steady_ms(const Presence *presence, int64_t epoch_ms);
