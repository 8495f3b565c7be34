/*
 * Copies the cancellations from Kafka into Redis, and then sets the key "restored". No job is
 * claimed without that key, and a Redis that loses its data loses the key too.
 */
#pragma once

#include "common/base/error.h"
#include "common/settings/settings.h"

/* Live workers renew the key, so an old copy of Redis's data does not bring it back. */
enum { RESTORED_LIFE_MS = 10000 };

/* Blocks, on connections of its own. */
int cancellations_restore(const Settings *settings, Error *error);
