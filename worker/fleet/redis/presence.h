/*
 * The worker's regular call to Redis: it leaves a report, and learns the time, of cancelling, and
 * whether Redis has lost its data. If so it has the cancellations restored. It also learns whether
 * the fleet needs it as an owner.
 */
#pragma once

#include "common/redis/async.h"
#include "common/settings/settings.h"
#include "worker/delivery/delivery.h"
#include "worker/fleet/hub.h"
#include "worker/fleet/redis/script.h"

typedef struct Presence Presence;

typedef struct PresenceParts {
    Hub *hub;
    Delivery *delivery;
    const Settings *settings;
    const char *worker;
    const char *script; /* From presence_add_script(). */
    const FleetScript *fleet_script;
} PresenceParts;

const char *presence_add_script(Redis *redis);
/* The calls start with the event loop. */
Presence *presence_new(PresenceParts parts);
/* Takes the report down. */
void presence_leave(Presence *presence);
void presence_free(Presence *presence);

/* Whether Redis has answered, and whether the worker should be in the consumer group. */
bool presence_is_known(const Presence *presence);
bool presence_has_seat(const Presence *presence);
/* Calls now, or as soon as the call that is under way has its answer. */
void presence_hurry(Presence *presence);

/* The time since 1970 by Redis's clock, which the whole fleet shares, at this steady time. */
int64_t presence_epoch_ms(const Presence *presence, int64_t steady_ms);
