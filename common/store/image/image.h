/*
 * The images that a machine knows. Under the state folder, images/sha256/HEX holds the list of an
 * image's `layers` and the `config.json` whose SHA-256 is HEX, and images/names/NAME points to one.
 * Any thread or process may read them while another imports or removes.
 */
#pragma once

#include "common/base/error.h"
#include "common/store/shelf.h"

#define IMAGE_HOST "host"

typedef struct Image {
    const char *name;
    const char *digest;  /* "sha256:HEX". */
    bool is_host;        /* This machine's /usr. Its digest names no folder. */
    Pairs env;           /* The image's own variables, PATH among them if it sets one. */
    const char *workdir; /* Or NULL. */
    Bytes config;
    Strings layers; /* Their digests, lowest first. */
    /* One that was saved may have these. */
    bool is_on_host;     /* Its layers add to the host image. */
    const char *scratch; /* The digest of a snapshot that its jobs start from. */
    Arena arena;
    int hold_fd;
    Shelf *shelf; /* Holds one that was fetched. */
} Image;

/*
 * Finds an image by name or digest. Its files stay in place until image_free, so keep it for as
 * long as a jail uses it. Returns -ENOENT, naming the images that do exist, for an unknown one.
 */
int image_resolve(const char *state_dir, const char *name, Image **out, Error *error);
void image_free(Image *image);
DEFINE_AUTO(Image, image_free)

/* For pushed.c: an image with only its name, and the two ways to fill in the rest. */
Image *image_new(const char *name);
/* Returns -EBADMSG for what is not the configuration of an image that this machine can run. */
int image_read_config(Image *image, Bytes text, Error *error);
int image_read_folder(Image *image, Error *error);
