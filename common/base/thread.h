/* Background threads. */
#pragma once

#include <pthread.h>

#include "common/base/error.h"

/* The thread takes no signals, so that they reach the main one. `name` has at most 15 bytes. */
int thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *context,
                 Error *error);
