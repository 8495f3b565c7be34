/*
 * What a keeper does to a job's threads from outside: it chooses their CPUs, and counts their
 * locks.
 *
 * A seccomp listener could do both call by call. But a signal interrupts a call that waits for one,
 * and programs do not expect EINTR of these calls.
 */
#pragma once

#include "worker/jail/cgroup/timer.h"
#include "worker/jail/launcher/locks.h"
#include "worker/jail/launcher/placement.h"

typedef struct Patrol {
    const Cgroup *cgroup;
    uid_t owner; /* Of the jail's user namespace. That uid has every right over the job. */
    Placement placement;
    LockWatch locks;
} Patrol;

/* Before the job's code runs. `alone` is the jail's only thread, or 0 if it may have more. */
void patrol_start(Patrol *patrol, CpuLeases *leases, double cpus, pid_t alone);
/* After each timer_check. Returns false, and says why in `outcome`, if the job must be stopped. */
bool patrol_check(Patrol *patrol, const JobTimer *timer, JailOutcome *outcome);
/* When the job has ended. */
void patrol_stop(Patrol *patrol);
