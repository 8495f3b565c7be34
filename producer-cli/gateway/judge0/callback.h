/* Judge0's callbacks, which go only to the hosts that the operator lists. */
#pragma once

#include "producer-cli/gateway/core/backend.h"

enum { CALLBACK_TRIES = 3, CALLBACK_TIMEOUT_S = 5 };

/* The error reads "callback_url: cause". */
int callback_check(const Settings *settings, const char *url, Error *error);
/* PUTs `body` from a thread. The URL has passed the check. A failure is logged. */
void callback_send(Backend *backend, const char *url, const json_t *body);
