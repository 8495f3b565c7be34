/* The privileged part of building a jail: its namespaces and its first process. */
#pragma once

#include "worker/jail/launcher/keeper.h"

/* Sets the keeper's `init` and `init_socket`. */
void spawn_init(Keeper *keeper);
