/*
 * Lockfiles. Each is checked to name exact versions and nothing but packages of an index, and is
 * rewritten without the addresses that it carries: the operator's index is the only source.
 */
#pragma once

#include "common/base/error.h"
#include "common/base/memory.h"

/* Both return -EINVAL, naming the line or the package, and the fix. */
int lockfile_clean_pip(const char *text, Buffer *requirements, Error *error);
/* Also derives the package.json that `npm ci` insists on. */
int lockfile_clean_npm(const char *text, Buffer *lock, Buffer *manifest, Error *error);
