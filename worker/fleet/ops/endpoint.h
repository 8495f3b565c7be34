/* /metrics, /healthz and /readyz. The worker's own loop serves them, so an answer shows life. */
#pragma once

#include <event2/event.h>

#include "common/base/error.h"
#include "common/settings/settings.h"

typedef struct Endpoint Endpoint;

typedef struct EndpointPorts {
    void *context;
    void (*print_metrics)(void *context, Buffer *text);
    const char *(*why_unready)(void *context); /* NULL when the worker is ready. */
} EndpointPorts;

int endpoint_check_settings(const Settings *settings, Error *error);
int endpoint_new(struct event_base *loop, const char *listen, EndpointPorts ports, Endpoint **out,
                 Error *error);
void endpoint_free(Endpoint *endpoint);
