/* Finds an image's configuration and layers in an OCI layout, a `docker save` or a skopeo `dir`. */
#pragma once

#include "common/base/digest.h"
#include "common/base/error.h"

typedef struct LayoutLayer {
    const char *path;
    const char *hex; /* The SHA-256 that it must have, once uncompressed. */
} LayoutLayer;

typedef struct Layout {
    Bytes config;
    LIST(LayoutLayer) layers; /* Lowest first. */
} Layout;

/* Whether the folder is one of those three, rather than a root file system. */
bool layout_is_at(int dir_fd);

/*
 * `tag` picks one of several images, and may be NULL. An index of platforms gives this machine's.
 * Manifests and the configuration are checked against the digests that name them.
 */
int layout_read(int dir_fd, const char *tag, Arena *arena, Layout *out, Error *error);

/* Opens a regular file that is inside the folder. */
int layout_open_file(int dir_fd, const char *path, Error *error);

/* This machine's architecture, as images name it. */
const char *layout_architecture(void);
