/*
 * Stacks a skeleton on an image's layers with overlayfs. The skeleton lies on top, so no link or
 * file in the image can stand in for a mount point. These run in the builder of a root.
 */
#pragma once

#include "worker/jail/launcher/store.h"

/* Covers the folder `skeleton` with a read-only view of it all. */
void overlay_mount(const char *skeleton, const StoreImage *image);
/*
 * Covers it with a writable view, in which the files of the image belong to the host's `owner`.
 * Changes go to "disk" in the working directory. Returns a view that stays unchanged.
 */
int overlay_mount_writable(const char *skeleton, StoreImage *image, uid_t owner);
