/*
 * The cgroups that the launcher itself is in, on v1 or v2. Jails get groups directly beneath them.
 * A jail's group is locked by its keeper, so a group that nobody has locked is a leftover.
 */
#pragma once

#include "worker/jail/cgroup/version.h"
#include "worker/jail/protocol/terms.h"

#define HIERARCHY_PREFIX "mayfly-"

typedef enum Controller {
    CONTROLLER_MEMORY,
    CONTROLLER_PIDS,
    CONTROLLER_CPU,
    CONTROLLER_CPUACCT,
    CONTROLLERS
} Controller;

typedef struct Hierarchy {
    const CgroupVersion *version;
    unsigned count; /* Of distinct folders: controllers may share one, and on v2 all do. */
    int folders[CONTROLLERS];
    unsigned folder_of[CONTROLLERS];
} Hierarchy;

/* Finds the groups, makes them ready for children, and notes their limits in `host`. */
void hierarchy_open(Hierarchy *hierarchy, JailHost *host);
/* Removes the groups that dead keepers left, and no others. */
void hierarchy_sweep(const Hierarchy *hierarchy);
