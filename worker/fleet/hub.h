/* What every part of a worker uses: the event loop, and the places where it reports. */
#pragma once

#include <event2/event.h>

#include "common/base/log.h"
#include "worker/fleet/ops/health.h"
#include "worker/fleet/ops/metrics.h"

typedef struct Hub {
    struct event_base *loop;
    struct event *step;
    Health health;
    Metrics metrics;
    struct Courier *courier;
    bool failed;
} Hub;

/* Has the state machines step, once the events at hand are handled. */
static inline void hub_wake(Hub *hub) {
    event_active(hub->step, 0, 0);
}

/* Logs why the worker cannot go on. It then drains, and exits with 1. */
static inline void hub_fail(Hub *hub, const char *cause) {
    if (!hub->failed)
        log_error("%s", cause);
    hub->failed = true;
    hub_wake(hub);
}
