/*
 * A worker's checked copies of blobs, at blobs/HEX among its user's caches, where the launcher
 * mounts them from. Each is fetched once however many threads and processes ask, and the least
 * recently used go when the cache outgrows its size.
 */
#pragma once

#include "common/store/blob/store.h"

/* One job's claim on the blobs that it uses. For one thread at a time. */
typedef struct BlobHold BlobHold;

/* Does no I/O. `store` and `state_dir` must outlive the hold. */
BlobHold *blob_hold_new(BlobStore *store, const char *state_dir, uint64_t cache_bytes);
/* Lets the cache evict what was fetched through this hold. */
void blob_hold_free(BlobHold *hold);
DEFINE_AUTO(BlobHold, blob_hold_free)

/*
 * Makes sure that blobs/HEX exists, is right, and stays for the life of `hold`, and renews the
 * blob in the store. Returns a read-only descriptor for it, which the caller closes, or a code for
 * blob_refusal.
 */
int blob_hold_open(BlobHold *hold, const char *digest, Error *error);

/* Keeps a blob in the store for the life of `hold`, without fetching it, and may renew its age. */
void blob_hold_keep(BlobHold *hold, const char *hex, bool renews);
BlobStore *blob_hold_store(const BlobHold *hold);

/* Stores what `produce` writes into an empty temporary file. Returns its failure as it is. */
typedef int BlobProducer(void *context, int fd, Error *error);
int blob_hold_put(BlobHold *hold, BlobProducer *produce, void *context, Blob *out, Error *error);
