/*
 * Images in the blob store. An image's digest is that of its configuration, which lists the digest
 * of each uncompressed layer, so those blobs are all that there is to it. A worker unpacks them
 * into the cache `images` of its user, which has the layout of the state folder's own.
 */
#pragma once

#include "common/store/blob/cache.h"
#include "common/store/image/image.h"

/* Stores whatever the store lacks of the image, by way of temporary files in `spare_folder`. */
int image_push(BlobStore *store, const Image *image, const char *spare_folder, Error *error);

/*
 * Pushes `base` and an image that adds to it a layer, a snapshot of scratch, or both. Those are
 * digests of blobs that are stored already, or NULL.
 */
int image_derive(BlobStore *store, const Image *base, const char *layer, const char *scratch,
                 const char *spare_folder, Blob *out, Error *error);

/*
 * Like image_resolve, but what this machine has not imported comes from the store, and `hold` keeps
 * it there. Returns -ENOENT if neither has it, -EBADMSG or -EFBIG for one that cannot be used, and
 * -ECANCELED if `cancel_fd` becomes readable first.
 */
int image_obtain(const Settings *settings, BlobHold *hold, const char *name, int cancel_fd,
                 Image **out, Error *error);

/* Whether image_obtain would find it. It fetches nothing large. */
bool image_is_available(const Settings *settings, BlobStore *store, const char *name);
