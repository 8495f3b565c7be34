/*
 * Holds a lasting jail to its memory limit where the kernel cannot. To the kernel a gVisor guest is
 * one process, so its kill would end them all. The cgroup gets headroom, and the keeper has the
 * guest kill its largest process when the limit itself is passed.
 */
#pragma once

#include "worker/jail/cgroup/cgroup.h"

typedef struct Trimmer {
    uint64_t limit_bytes;
    uint64_t due_us; /* 0 if the jail needs none. */
    uint64_t kills;
} Trimmer;

/* Call it when it is due. Returns whether a process has to go. */
bool trimmer_check(Trimmer *trimmer, const Cgroup *cgroup);
