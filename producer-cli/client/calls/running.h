/* The jobs that run now. */
#pragma once

#include <jansson.h>

#include "common/settings/settings.h"

/*
 * A new array of {"id", "batch", "episode", "started_ms", "worker"}. A fleet's is up to a second
 * old. With `local` it has only episodes and jobs that stream. It blocks, on any thread.
 */
int running_list(const Settings *settings, bool local, json_t **jobs, Error *error);
