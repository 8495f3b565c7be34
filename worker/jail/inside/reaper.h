/* An init's wait for its job's command, on the host's kernel or a guest's. */
#pragma once

#include "worker/jail/inside/command.h"

/*
 * Reaps orphans until the command ends, and then kills whatever it left
 * running. A WARN from `upstream` goes to all of the job's processes as SIGURG.
 */
JailOutcome reaper_wait(const JobProcess *command, int upstream, uint64_t started_us);
void reaper_kill_all(void);
