/*
 * A jail's first process. It is root only in the jail's user namespace, where it builds the jail,
 * places the job's files and then gives up all but the right to kill. The job has another uid.
 */
#pragma once

#include "worker/jail/launcher/keeper.h"

/* Runs in the new process, on a copy of the keeper's memory. */
_Noreturn void init_run(const Keeper *keeper, int socket);
