/*
 * gVisor as a second boundary. runsc runs inside a finished jail, as the jail's root, so it has no
 * privilege on the host and the same cgroup, mounts and scratch hold it. In the guest a small init
 * (kit/guest.c) takes START on its stdin, and confines the command as the native one would.
 */
#pragma once

#include "worker/jail/runtime/runtime.h"

void gvisor_boot(RuntimeState *state, const JailMessage *opening);
void gvisor_start(RuntimeState *state, const JailMessage *request);
JailOutcome gvisor_wait(RuntimeState *state, uint64_t started_us);
