/*
 * Puts a job's files in place, as the jail's init and before the job exists.
 *
 * A read-only input belongs to the jail's root and lies in /workspace, with a hard link in
 * /scratch, so it is a plain file in both and takes memory once. Where a link will not do, for a
 * blob or because scratch is noexec, the one in /workspace is mounted over the one in /scratch.
 */
#pragma once

#include <sys/types.h>

#include "worker/jail/protocol/plan.h"
#include "worker/jail/protocol/protocol.h"

typedef struct JailOwner {
    uid_t uid;
    gid_t gid;
} JailOwner;

/*
 * Also sizes scratch. Asks for blobs on the socket `keeper`. Returns a negative errno if the files
 * themselves are at fault.
 */
int inputs_place(int space, const JailOpening *opening, const JailPlan *plan, JailOwner owner,
                 int keeper);
