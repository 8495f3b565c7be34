/* The life of a gateway: start, serve, drain. */
#pragma once

#include "common/settings/settings.h"

typedef struct GatewayOptions {
    const char *listen;
    bool local;
    bool warm;
} GatewayOptions;

/* Serves until SIGTERM or SIGINT. The process must end afterwards: its threads are not stopped. */
int gateway_serve(const Settings *settings, GatewayOptions options, Error *error);
