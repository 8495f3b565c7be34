/*
 * Layers: trees that one jail builds and later jails see, read-only, at JAIL_PACKAGES. Each is
 * built once, however many threads and processes ask, and kept in a cache of bounded size.
 */
#pragma once

#include "common/base/digest.h"
#include "common/settings/settings.h"
#include "common/store/tree.h"
#include "worker/jail/client/jail.h"

typedef struct Layer Layer;

typedef struct LayerRecipe {
    Sha256 key; /* Covers everything that the content depends on. */
    /* Runs a jail with keep_scratch to its end, and hands it over. With none, the layer is empty.
     */
    int (*build)(void *context, Jail **jail, Error *error);
    void *context;
    const char *folder; /* The folder in its scratch that becomes the layer. */
    int cancel_fd;      /* Once it is readable, the wait for someone else's build ends. */
    bool is_single_use; /* Build it anew under a key of its own, and delete it afterwards. */
    bool never_waits;   /* If someone else is building it, fail with -ECANCELED. */
    bool is_empty_if_too_large;
} LayerRecipe;

/*
 * The layer stays on disk until layer_free. Returns the builder's failure as it is, -ECANCELED,
 * -EFBIG for a tree that is too large or too deep, or else -EIO.
 */
int layer_obtain(const Settings *settings, const LayerRecipe *recipe, Layer **out, Error *error);
/* Its key. For JailSpec.layer. */
const char *layer_hex(const Layer *layer);
void layer_free(Layer *layer);
DEFINE_AUTO(Layer, layer_free)

/* Copies `folder` out of an ended jail's scratch, and adds the disk that it takes to `bytes`. */
int layer_copy(const Jail *jail, const char *folder, int dir_fd, const char *name, TreeSize limit,
               uint64_t *bytes, Error *error);
