/* What carries a client's requests out, and brings results back. */
#pragma once

#include "producer-cli/client/cluster/manifest.h"
#include "producer-cli/client/transport/request.h"

typedef struct Transport {
    const Settings *settings;
    struct event_base *loop;
    RequestTable requests;

    /* Opening sets the rest. If it fails after setting `own`, `close` is still called. */
    Manifest start;
    unsigned slots;
    void *own;
    void (*send)(void *own); /* There are new requests. */
    bool (*has_room)(void *own);
    void (*close)(void *own);
} Transport;
