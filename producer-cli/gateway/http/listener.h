/* The gateway's listening socket. */
#pragma once

#include <stdbool.h>

#include "common/base/error.h"

/* Listens on [HOST:]PORT, and returns the descriptor. A port alone is on loopback. */
int listener_open(const char *address, bool loopback_only, Error *error);

/* Whether a Host header can only mean this machine, whatever DNS says. */
bool listener_is_own_name(const char *host);
