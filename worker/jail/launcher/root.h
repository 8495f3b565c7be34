/*
 * An image's root: a mount namespace that holds the image, read-only, and nothing of the host.
 * It is built once, and each jail starts from a copy. Because that copy belongs to a new user
 * namespace, the kernel locks its flags: not even the jail's init can make it writable.
 *
 * A jail with `user` or `writable_root` has a root of its own instead, with a disk for changes.
 */
#pragma once

#include <sys/stat.h>

#include "worker/jail/launcher/launcher.h"

#define ROOT_PROC_FLAGS (MS_NOSUID | MS_NODEV | MS_NOEXEC)

typedef struct Root {
    char image[JAIL_DIGEST_SIZE]; /* Empty for the host. */
    struct stat source;           /* As it was when the root was built. */
    int mounts;                   /* The namespace. */

    /* A jail's own root has these. In a shared one they are 0, false or -1. */
    uid_t first_uid; /* On the host, of the JAIL_IDS that go with it. */
    bool is_writable;
    int disk, base, owners; /* As in overlay.h and store.h. */
} Root;

/* `own` is NULL for a shared root. On failure `mounts` is -1, and FAILED has gone to `channel`. */
Root root_build(const Launcher *launcher, const char *image, const JailOwnRoot *own, int channel);
/* An image may be removed and imported again, and installing a package changes the host's /etc. */
bool root_is_current(const Root *root, const Launcher *launcher);
