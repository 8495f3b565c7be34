/*
 * The worker's side of the offers in Redis: it takes them, says which it could not run, and hears
 * of new ones and of its own jobs. That news is pushed, over a connection of its own.
 */
#pragma once

#include "worker/fleet/redis/presence.h"
#include "worker/fleet/redis/script.h"
#include "worker/fleet/work.h"

typedef struct Market Market;

typedef struct MarketParts {
    WorkSite *site;
    const FleetScript *script;
    const Presence *presence;
} MarketParts;

int market_new(MarketParts parts, Market **out, Error *error);
/* Lets go of the executor, and ends the wait for news so that market_free() need not. */
void market_leave(Market *market);
void market_free(Market *market);

/* The runner's `take` port. */
void market_take(Market *market, const Take *take);
