/* A language's build step. What it made is read-only in the jails that follow. */
#pragma once

#include "worker/run/task.h"

/* Where the build's output is in those jails. */
#define BUILD_FOLDER ".build"
#define BUILD_OUTPUT JAIL_BUILD "/" BUILD_FOLDER

/* Sets the result's `build`, and `task->build` on success. On failure it sets the result. */
bool build_run(Task *task);
