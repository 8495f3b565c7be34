/*
 * The images that a machine knows. Under the state folder, images/sha256/HEX holds an image's
 * `rootfs` and the `config.json` whose SHA-256 is HEX, and images/names/NAME points to one.
 * Any thread or process may read them while another imports or removes.
 */
#pragma once

#include "common/base/error.h"
#include "common/base/memory.h"

#define IMAGE_HOST "host"

typedef struct Image {
    const char *name;
    const char *digest; /* "sha256:HEX". */
    bool is_host;       /* This machine's /usr. Its digest names no folder. */
    Pairs env;          /* The image's own variables, PATH among them if it sets one. */
    Arena arena;
    int hold_fd;
} Image;

/*
 * Finds an image by name or digest. Its files stay in place until image_free, so keep it for as
 * long as a jail uses it. Returns -ENOENT, naming the images that do exist, for an unknown one.
 */
int image_resolve(const char *state_dir, const char *name, Image **out, Error *error);
void image_free(Image *image);
DEFINE_AUTO(Image, image_free)
