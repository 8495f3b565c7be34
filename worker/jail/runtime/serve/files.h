/* The tasks on files. Each runs in a process of its own, as the calling user. */
#pragma once

#include "worker/jail/protocol/serve.h"

/* Returns 0, or an errno with the path that is at fault written to stderr. */
int files_perform(const ServeStart *start, const char *path, const char *name, int32_t *mode);
