/*
 * The worker behind --local: a child of the command that queues jobs, runs them, retries platform
 * faults and writes audit records. It is a process of its own so that it can drop privilege while
 * the command keeps access to the caller's files. When its socket closes, it cancels all and ends.
 */
#pragma once

#include "common/settings/settings.h"

/* Serves until the socket closes. Returns the exit code. */
int local_worker_serve(int socket, const Settings *settings);
