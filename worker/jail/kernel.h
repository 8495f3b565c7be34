/* Thin forms of kernel calls. Like libc's, they return -1 and set errno. */
#pragma once

#include <stdint.h>
#include <sys/mount.h>
#include <sys/types.h>

#define KERNEL_READ_ONLY (MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

/* Like fork, with clone flags. `pidfd` may be NULL; `cgroup` is a v2 folder to start in, or -1. */
pid_t kernel_clone(uint64_t flags, int *pidfd, int cgroup);
/* Opens beneath `folder`, following no link. */
int kernel_open_beneath(int folder, const char *path, int flags, mode_t mode);
/* A detached copy of the mount at `fd`, from that point down, with MOUNT_ATTR_ flags added. */
int kernel_mount_copy(int fd, uint64_t attributes);
/* Attaches a detached mount at `path`, or at `folder` itself if the path is empty. */
int kernel_mount_attach(int mount_fd, int folder, const char *path);
/* Sets and clears MOUNT_ATTR_ flags; `flags` may be AT_RECURSIVE. */
int kernel_mount_change(const char *path, unsigned flags, uint64_t set, uint64_t clear);

int kernel_write(int folder, const char *path, const char *text);
/* Reads a small file, and ends it with a NUL. */
int kernel_read(int folder, const char *path, char *text, size_t size);
int kernel_write_all(int fd, const char *data, size_t size);

/* Closes every descriptor above 2 but those listed. Negative entries are ignored. */
int kernel_close_others(const int *keep, size_t count);
/* Leaves only these, each as 1 << CAP_NAME, in the effective and permitted sets. */
int kernel_keep_capabilities(uint32_t capabilities);
/* Leaves all groups, and makes `id` every uid and gid. */
int kernel_become(uid_t id);

void kernel_unblock_signals(void);
uint64_t kernel_now_us(void);
