/* Where the launcher finds images, layers, blobs and builds, and only by digest. */
#pragma once

#include "worker/jail/launcher/launcher.h"

typedef enum StoreKind { STORE_LAYER, STORE_BLOB, STORE_BUILD } StoreKind;

/* A detached, read-only mount of an entry of the cache, reached through no link. */
int store_mount(const char *cache_dir, StoreKind kind, const char *digest);

typedef struct StoreImage {
    int layers[JAIL_LAYERS_MAX]; /* Folders, lowest first. */
    size_t count;
    int owners;   /* The list of owners and modes, for init to read. Or -1. */
    bool on_host; /* The host image shows too. */
} StoreImage;

/* The folder of an image that was imported, or else fetched. Returns -1 if there is none. */
int store_find_image(const Launcher *launcher, const char *digest);
/* Opens its parts, for a process that will soon end. An empty digest is the host image. */
void store_open_image(const Launcher *launcher, const char *digest, StoreImage *image);
