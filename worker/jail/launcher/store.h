/*
 * Where the launcher finds images, layers, blobs and builds, and only by digest. `state_dir` is the
 * state folder for an image, and the cache folder for the others.
 */
#pragma once

typedef enum StoreKind { STORE_IMAGE, STORE_LAYER, STORE_BLOB, STORE_BUILD } StoreKind;

/* An O_PATH descriptor, reached through no link. Returns -1 and sets errno on failure. */
int store_open(const char *state_dir, StoreKind kind, const char *digest);
/* A detached, read-only mount of it. */
int store_mount(const char *state_dir, StoreKind kind, const char *digest);
