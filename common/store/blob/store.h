/*
 * The blob store: data too large for Kafka, in a folder or an S3 bucket that clients and workers
 * share. A blob with the digest "sha256:HEX" is the file or object "sha256-HEX".
 * Calls block, and any number of threads may use one store.
 */
#pragma once

#include "common/base/error.h"
#include "common/settings/settings.h"
#include "common/store/blob/garbage.h"

typedef struct BlobStore BlobStore;

typedef struct Blob {
    char digest[sizeof "sha256:" + 64];
    uint64_t size;
} Blob;

/*
 * Checks the settings and opens the store that they name. It writes nothing and uses no network.
 * For S3 it copies the AWS variables, so call it before the environment is cleared.
 */
int blob_store_open(const Settings *settings, BlobStore **out, Error *error);
void blob_store_free(BlobStore *store);
DEFINE_AUTO(BlobStore, blob_store_free)

/* Before dropping root: if the store is the default one, makes it and moves older blobs into it. */
void blob_store_prepare(const BlobStore *store);

/* Stores bytes, or the whole of a regular file. What the store has already is renewed instead. */
int blob_store_put(BlobStore *store, Bytes bytes, Blob *out, Error *error);
int blob_store_put_file(BlobStore *store, int fd, Blob *out, Error *error);

/*
 * Tells the store that a blob is in use, so that its age starts again. `fd` is -1, or a checked
 * copy, which is stored if the blob has gone. A failure is logged, and should not fail the job.
 */
void blob_store_renew(BlobStore *store, const char *hex, int fd);
/* The same at once, with no copy. Returns -ENOENT if the store does not have it. */
int blob_store_refresh(BlobStore *store, const char *hex, Error *error);
/* Keeps a blob from blob_store_collect until `*lock_fd`, which starts as -1, is released. */
void blob_store_spare(const BlobStore *store, const char *hex, int *lock_fd);
void blob_store_release(const BlobStore *store, int *lock_fd);
/* A bucket has no locks, so there it refuses a time within which a job could still be running. */
int blob_store_collect(BlobStore *store, Garbage *garbage, Error *error);

/* Makes a name stand for a digest, in place of any other. */
int blob_store_set_name(BlobStore *store, const char *name, const char *digest, Error *error);
/* Fills in only the digest. Returns -ENOENT for a name that was never set. */
int blob_store_find_name(BlobStore *store, const char *name, Blob *out, Error *error);

/*
 * Writes a blob into the empty regular file `fd` and checks its digest. After a failure the
 * file's content must not be used.
 */
int blob_store_get(BlobStore *store, const char *digest, uint64_t max_bytes, int fd, Error *error);

/*
 * A mark says that `fact` holds. It is stored, and ages, as an empty blob, under a name that no
 * known content hashes to. So whoever can only add blobs cannot make one. The second returns 1 or
 * 0.
 */
int blob_store_mark(BlobStore *store, const char *fact, Error *error);
int blob_store_has_mark(BlobStore *store, const char *fact, Error *error);

/*
 * Sorts a failure to get a blob. Returns the `reason` for rejecting the job (blob_missing,
 * blob_corrupt, blob_too_large or invalid_digest), or NULL for a fault of the platform.
 */
const char *blob_refusal(int code);
