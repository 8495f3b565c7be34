/*
 * The state folder.
 *
 *     images/                                    root's
 *     caches/UID/{blobs,builds,images,layers}/   each user's; safe to delete when idle
 */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

#define STATE_IMAGES "images"

/* As root: makes the folders in which `uid` will write once privilege is gone. */
int state_prepare(const char *state_dir, uid_t uid, gid_t gid, Error *error);

/* Opens STATE_IMAGES, making it if need be. A link is refused. */
int state_open_images(const char *state_dir, Error *error);

/* The path of caches/UID, which the caller frees. */
char *state_cache_dir(const char *state_dir, uid_t uid);
/* Opens one of this user's caches, making it if need be. */
int state_open_cache(const char *state_dir, const char *name, Error *error);
/* Opens a folder under `dir_fd`, making it if need be. Returns -1 and sets errno on failure. */
int state_open_folder(int dir_fd, const char *name, mode_t mode);
