/*
 * The layers in an images folder, which all its images share. What a layer unpacks to depends on
 * those below it, so layers/HEX is named by its own digest and theirs. It holds:
 *
 *     tree/, listing, owners   as in unpack.h
 *     size                     the bytes and files of the image so far
 *     archive                  the layer as it came, under zstd, if it was imported
 *
 * An image's file `layers` names its own, lowest first, each on a line.
 */
#pragma once

#include "common/store/image/helpers.h"
#include "common/store/shelf.h"

enum { IMAGE_MAX_LAYERS = 200 };

/* One image's layers, as they are gathered. They cannot be swept until it is cleared. */
typedef struct LayerStack {
    const Settings *settings;
    bool keeps_archives;
    int cancel_fd; /* Once it is readable, the wait for someone else's unpacking ends. Or -1. */

    Shelf *shelf;
    Buffer list;
    Sha256 top;
    TreeSize size;
} LayerStack;

/* Set the first three members first. */
int layer_stack_open(LayerStack *stack, int images_fd, Error *error);
/* Call it with the images folder locked, so that no sweep misses both the stack and its image. */
void layer_stack_clear(LayerStack *stack);

/* Returns a descriptor for the layer's archive. It is called only if the layer is missing. */
typedef int LayerOpener(void *context, Error *error);
/* Adds the layer that has the SHA-256 `hex` once it is uncompressed. */
int layer_stack_add(LayerStack *stack, const char *hex, LayerOpener *open, void *context,
                    Error *error);

/* For an archive whose digest is not known yet: unpacks it into the new folder `name`. */
int layer_stack_try(LayerStack *stack, int archive_fd, int dir_fd, const char *name, Unpacked *out,
                    Error *error);
/* Adds what that made. */
int layer_stack_adopt(LayerStack *stack, int dir_fd, const char *name, const Unpacked *unpacked,
                      Error *error);

/* Writes the image's `layers`. */
int layer_stack_write(const LayerStack *stack, int image_fd, Error *error);

/* With the images folder locked: removes the layers of no image, and returns the bytes left. */
uint64_t layers_sweep(int images_fd);
