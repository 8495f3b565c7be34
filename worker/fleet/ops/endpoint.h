/* /metrics, /healthz and /readyz. The worker's own loop serves them, so an answer shows life. */
#pragma once

#include "worker/fleet/fleet.h"

typedef struct Endpoint Endpoint;

int endpoint_check_settings(const Settings *settings, Error *error);
int endpoint_new(Fleet *fleet, Endpoint **out, Error *error);
void endpoint_free(Endpoint *endpoint);
