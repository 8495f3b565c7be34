/* From a request's head to its route and its tenant, or to a refusal. */
#pragma once

#include "producer-cli/gateway/api/exchange.h"

/* Also sets the gateway's `interfaces`. */
HttpPorts routes_attach(Gateway *gateway);
