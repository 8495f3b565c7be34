/*
 * One worker: the owner and the runner, and the parts that do their I/O. All of it belongs to one
 * event loop. A part handles its event, tells a state machine, and calls hub_wake().
 */
#pragma once

#include "common/base/error.h"
#include "common/settings/settings.h"

typedef struct Fleet Fleet;

/* Checks the settings that need neither privilege nor a service. */
int fleet_check_settings(const Settings *settings, Error *error);

/* Starts the launcher and checks every service. Call it before any thread exists. */
int fleet_new(const Settings *settings, Fleet **out, Error *error);
/* Serves until it has drained, and returns the exit code. */
int fleet_run(Fleet *fleet);
/* Can wait long for a service that is away. */
void fleet_free(Fleet *fleet);
DEFINE_AUTO(Fleet, fleet_free)
