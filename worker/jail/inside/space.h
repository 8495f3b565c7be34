/*
 * A jail's space: the one tmpfs behind /scratch, /tmp, /dev/shm, the home folder and /workspace.
 * Its own root, which holds a folder for each, is hidden from the job. Nobody deletes its content:
 * that goes with the last descriptor and mount.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* In init. Mounts the writable parts, and returns the root. With a disk, /tmp and home are there.
 */
int space_create(bool has_disk);
/* In init. Shows a detached mount, if there is one, read-only and executable, and closes it. */
void space_attach(int *mount_fd, const char *path);
/* In init. Covers the image's empty /workspace, and returns a folder through which to fill it. */
int space_add_workspace(int space);
/* In init. Gives the job `bytes`, beyond what its read-only inputs will take. */
void space_limit(int space, uint64_t bytes, uint64_t input_bytes, uint64_t input_inodes);
void space_allow_exec(void);

bool space_is_full(int space);
/*
 * In the keeper, with the job dead. Opens scratch to other users, and returns its folder. `users`
 * is the user namespace of a jail whose files may have many owners, or -1.
 */
int space_expose(int space, uid_t job_uid, int users);
