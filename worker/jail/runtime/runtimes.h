/* The table of runtimes. */
#pragma once

#include "worker/jail/runtime/runtime.h"

extern const RuntimeDriver runtime_drivers[JAIL_RUNTIMES];

/* Opens the driver's program, or returns -1. With no `path`, it looks in the usual places. */
int runtime_find(const RuntimeDriver *driver, const char *path);
/* Turns a job's limits into those of its cgroup. */
JailLimits runtime_cgroup_limits(const RuntimeDriver *driver, JailLimits limits);
