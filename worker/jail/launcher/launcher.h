/*
 * mayfly-jail, the only part of Mayfly that keeps privilege. Each of its processes has one thread.
 *
 *     launcher ─► keeper ─► init ─► command
 *                 └ one for each jail, outside it   └ inside, with no privilege on the host
 *
 * The launcher itself only keeps the images' roots, and forks a keeper for each PREPARE.
 */
#pragma once

#include <sys/types.h>

#include "worker/jail/cgroup/hierarchy.h"
#include "worker/jail/inside/filter.h"
#include "worker/jail/launcher/placement.h"
#include "worker/jail/protocol/protocol.h"

/* What every keeper inherits. */
typedef struct Launcher {
    const char *state_dir;
    const char *cache_dir; /* Holds layers and blobs. */
    const char *warm_modules;
    uid_t first_uid;
    bool allows_root; /* Jails may have roots of their own. */
    JailHost host;
    Hierarchy hierarchy;
    Filter filter;
    CpuLeases *leases;
    int programs[JAIL_RUNTIMES]; /* Each runtime's, or -1. */
    int own_mounts;              /* The namespace from which the state folder can be reached. */
    int proc;                    /* The host's /proc. */
    int lifeline;                /* Hangs up when the launcher stops or dies. */
} Launcher;
