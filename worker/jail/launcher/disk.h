/*
 * The disk of a jail that has a root of its own: a new ext4 in a nameless sparse file, on a loop
 * device. The kernel frees the device and the file with the last mount, however the jail ends.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A file in `folder` that holds an empty file system of that size. Only root has ever written it.
 */
int disk_create(const char *folder, uint64_t bytes);
/*
 * Mounts it on the new folder "disk" in the working directory, which must be in a private mount
 * namespace. Returns the number of the loop device, which no other disk on the host has meanwhile.
 */
unsigned disk_mount(int file);
/* `folder` is any on the disk, or -1 for a jail that has none. */
bool disk_is_full(int folder);
