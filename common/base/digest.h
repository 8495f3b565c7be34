/* SHA-256 and random identifiers. */
#pragma once

#include "common/base/memory.h"

/* 64 lower-case hex digits. */
typedef struct Sha256 {
    char hex[65];
} Sha256;

Sha256 sha256_of(Bytes bytes);
/* Reads `fd` from its position to its end. `size` may be NULL. */
int sha256_of_fd(int fd, Sha256 *sha256, int64_t *size);

/* A hash in progress. */
typedef struct evp_md_ctx_st Hasher;

Hasher *hasher_new(void);
void hasher_add(Hasher *hasher, const void *data, size_t size);
Sha256 hasher_finish(Hasher *hasher);
void hasher_free(Hasher *hasher);
DEFINE_AUTO(Hasher, hasher_free)

/* Images, layers, blobs and snapshots are named by a digest: "sha256:" and the hex digits. */
#define DIGEST_PREFIX "sha256:"
/* The hex digits of a well-formed digest, else NULL. */
const char *digest_hex(const char *digest);

void random_bytes(void *out, size_t size);

/* 128 random bits as 32 hex digits. */
typedef struct RandomId {
    char hex[33];
} RandomId;

RandomId random_id(void);
