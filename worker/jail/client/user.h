/* Giving up privilege, once the launcher has been started with it. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

typedef struct JailUser {
    uid_t uid;
    gid_t gid;
} JailUser;

/* Looks up a name, "UID" or "UID:GID". */
int jail_user_find(const char *name, JailUser *user, Error *error);
/* Whoever called sudo, or else the current user, who may be root. */
JailUser jail_user_of_caller(void);
/*
 * Becomes `user` for good: its ids and groups, no capabilities, no new privileges, not dumpable.
 * Root keeps only its access to files. A `state_dir` that is missing is first made for `user`.
 */
int jail_user_become(JailUser user, const char *state_dir, Error *error);
