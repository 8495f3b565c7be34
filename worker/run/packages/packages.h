/*
 * A job's lockfile, installed into a layer. The installer runs in a jail of its own, which has
 * nothing of the job's but the lockfile and can reach only the operator's index.
 */
#pragma once

#include "worker/run/program.h"

/* Checks the settings that name the indexes. */
int packages_check_settings(const Settings *settings, Error *error);

/* Without I/O. Returns false, and says why in `result`, if the lockfile cannot be installed. */
bool packages_check(const Settings *settings, const Lockfile *lockfile, Result *result);

/*
 * Installs the lockfile unless its layer exists, and lets the program find the packages.
 * Returns false once it has set the result.
 */
bool packages_provide(const Lockfile *lockfile, Program *program, StepContext *context,
                      Result *result, const char **digest);
