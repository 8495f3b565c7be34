/* The privileged part of building a jail: its namespaces and its first process. */
#pragma once

#include "worker/jail/launcher/root.h"
#include "worker/jail/runtime/runtime.h"

/*
 * Starts init in a copy of the mounts of `root`, as the host's `uid`. `state` lacks only the
 * socket between the two, whose other end goes to `socket`.
 */
pid_t spawn_init(const Launcher *launcher, const Root *root, uid_t uid, const RuntimeDriver *driver,
                 RuntimeState state, int *socket);
