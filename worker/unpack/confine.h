/* What stands between a flaw in an archive parser and the host. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "common/base/error.h"

/*
 * Leaves the process with its working directory as its root, no capabilities, limits on memory,
 * CPU time and file size, and only the system calls that make files. Root becomes `uid`.
 */
int confine_unpacker(uid_t uid, uint64_t max_file_bytes, Error *error);
