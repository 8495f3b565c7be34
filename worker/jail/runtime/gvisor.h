/*
 * gVisor as a second boundary. runsc runs inside a finished jail, as the jail's root, so it has no
 * privilege on the host and the same cgroup, mounts and scratch hold it. In the guest a small init
 * (kit/guest.c) takes START on its stdin, and confines the command as the native one would.
 */
#pragma once

#include "worker/jail/inside/command.h"
#include "worker/jail/launcher/launcher.h"

/* Opens runsc, or returns -1. An empty path means the usual places. */
int gvisor_find(const char *path);
/* Turns the job's limits into those of the cgroup, which holds gVisor too. */
void gvisor_add_overhead(JailLimits *limits);

/* In init, with the job's files in place. These stand in for command_fork and command_wait. */
Command gvisor_boot(const Launcher *launcher, const JailMessage *request);
JailOutcome gvisor_wait(const Command *guest, uint64_t started_us);
