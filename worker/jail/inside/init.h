/*
 * A jail's first process. It is root only in the jail's user namespace, where it builds the jail,
 * places the job's files and then keeps only the right to kill the job. The job has another uid,
 * unless it is root in a root of its own.
 */
#pragma once

#include "worker/jail/launcher/root.h"
#include "worker/jail/runtime/runtime.h"

/* Runs in the new process, on a copy of the keeper's memory. */
_Noreturn void init_run(const RuntimeDriver *driver, RuntimeState state, const Root *root);
