/* What takes a dialer's messages to a worker, and brings its messages back. */
#pragma once

#include "common/model/call.h"
#include "common/settings/settings.h"

struct event_base;

typedef struct Carrier {
    const Settings *settings;
    struct event_base *loop;
    /*
     * Borrows {"key"} with a worker's message; or "state", which is "unknown" or "lost"; or
     * "trouble" with a service, in words or null once it is over, which needs no key.
     * Any message may be released during it.
     */
    void (*hear)(void *context, json_t *message);
    void *context;

    /* Opening sets the rest. `line` is the carrier's for one message, and starts as NULL. */
    void *own;
    bool answers_are_final; /* A service that restarts cannot make an episode seem gone. */
    void (*send)(void *own, json_t *message, void **line);
    void (*release)(void *own, void *line);
    void (*close)(void *own);
} Carrier;

void local_carrier_open(Carrier *carrier);
void remote_carrier_open(Carrier *carrier);
void redis_carrier_open(Carrier *carrier);
