/*
 * Unpacks one layer of an image, in the form in which overlayfs stacks it on those below. It needs
 * no privilege: on disk one user owns every file, and all may read it. The true owners and modes
 * go in a list, which a jail with a root of its own applies.
 */
#pragma once

#include "common/store/tree.h"

typedef struct LayerUnpacking {
    TreeSize limit;
    Bytes below;            /* The listings of the layers below, as in nodes.h. */
    bool has_private_group; /* So a file may stay writable for its group. */

    TreeSize used;     /* Is added to. */
    uint64_t programs; /* Executable files in ELF format. */
    Buffer listing;
    Buffer owners; /* For the whole image so far: "UID GID MODE PATH" and a NUL, for each. */
} LayerUnpacking;

/*
 * Fills the empty folder `dir_fd` from an open reader, or from none for an empty layer. Links
 * resolve as if the image were "/", OCI whiteouts apply, and special files are dropped. Fails as
 * tree_unpack does.
 */
int layer_unpack(struct archive *tar, int dir_fd, LayerUnpacking *layer, Error *error);
