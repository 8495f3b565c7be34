/*
 * The state folder. Nothing in it is needed after a restart but `store`, the default blob store.
 *
 *     images/   root's    blobs/, layers/   caches, the worker's    store/   a drop box for all
 */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

#define STATE_IMAGES "images"
#define STATE_BLOBS "blobs"
#define STATE_LAYERS "layers"
#define STATE_STORE "store"

/* As root: makes the folders in which `uid` will write once privilege is gone. */
int state_prepare(const char *state_dir, uid_t uid, gid_t gid, Error *error);

/* Opens one of the folders above, making it if need be. A link is refused. */
int state_open(const char *state_dir, const char *folder, Error *error);

/* If root is working in another user's folder, that user. Otherwise 0. */
uid_t state_other_owner(int dir_fd);
