/* The privileged part of building a jail: its host uids, its namespaces and its first process. */
#pragma once

#include "worker/jail/keeper.h"

/* The first of two host uids that no other jail has, of any launcher, while this process lives. */
uid_t spawn_claim_uids(const Launcher *launcher);
/* Sets the keeper's `init` and `init_socket`. */
void spawn_init(Keeper *keeper, int root);
