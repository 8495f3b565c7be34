/*
 * An image's root: a mount namespace that holds the image, read-only, and nothing of the host.
 * It is built once, and each jail starts from a copy. Because that copy belongs to a new user
 * namespace, the kernel locks its flags: not even the jail's init can make it writable.
 */
#pragma once

#include <sys/stat.h>

#include "worker/jail/protocol/protocol.h"

#define ROOT_PROC_FLAGS (MS_NOSUID | MS_NODEV | MS_NOEXEC)

typedef struct Root {
    char image[JAIL_DIGEST_SIZE]; /* Empty for the host. */
    struct stat source;           /* As it was when the root was built. */
    int mounts;                   /* The namespace. */
} Root;

/* On failure `mounts` is -1, and FAILED has been sent to `channel`. */
Root root_build(const char *state_dir, const char *image, int channel);
/* An image may be removed and imported again, and installing a package changes the host's /etc. */
bool root_is_current(const Root *root, const char *state_dir);
