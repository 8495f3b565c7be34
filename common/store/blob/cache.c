#include "common/store/blob/cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/digest.h"
#include "common/store/shelf.h"

struct BlobHold {
    BlobStore *store;
    const char *state_dir;
    uint64_t cache_bytes;
    Shelf *shelf; /* Opened on first use: most jobs have no blob. */
    int lock_fd;  /* Likewise. */
};

typedef struct Fetch {
    const BlobHold *hold;
    const char *digest;
    int code;
} Fetch;

BlobHold *blob_hold_new(BlobStore *store, const char *state_dir, uint64_t cache_bytes) {
    BlobHold *hold = xcalloc(1, sizeof *hold);
    *hold = (BlobHold){store, state_dir, cache_bytes, .lock_fd = -1};
    return hold;
}

void blob_hold_free(BlobHold *hold) {
    if (!hold)
        return;
    shelf_free(hold->shelf);
    if (hold->lock_fd >= 0)
        blob_store_release(hold->store, &hold->lock_fd);
    free(hold);
}

void blob_hold_keep(BlobHold *hold, const char *hex, bool renews) {
    blob_store_spare(hold->store, hex, &hold->lock_fd);
    if (renews)
        blob_store_renew(hold->store, hex, -1);
}

BlobStore *blob_hold_store(const BlobHold *hold) {
    return hold->store;
}

static int open_shelf(BlobHold *hold, Error *error) {
    return hold->shelf
               ? 0
               : shelf_open(hold->state_dir, "blobs", hold->cache_bytes, &hold->shelf, error);
}

static int fetch_blob(void *context, int dir_fd, const char *name, uint64_t *bytes, Error *error) {
    Fetch *fetch = context;
    const BlobHold *hold = fetch->hold;
    AUTO(close) int fd = openat(dir_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(error, "cannot write in the blob cache");
    fetch->code = blob_store_get(hold->store, fetch->digest, hold->cache_bytes, fd, error);
    if (fetch->code < 0)
        return fetch->code;
    /* Its mount decides whether it may be executed. It is trusted from now on, so it is synced. */
    struct stat status;
    if (fchmod(fd, 0555) < 0 || fsync(fd) < 0 || fstat(fd, &status) < 0)
        return error_errno(error, "cannot write in the blob cache");
    *bytes = (uint64_t)status.st_size;
    return 0;
}

int blob_hold_open(BlobHold *hold, const char *digest, Error *error) {
    const char *hex = digest_hex(digest);
    if (!hex)
        return blob_store_get(hold->store, digest, 0, -1, error);
    blob_hold_keep(hold, hex, false);
    Fetch fetch = {hold, digest};
    ShelfMaker maker = {.make = fetch_blob, .context = &fetch};
    /* Only the store's own answers may blame the job. */
    if (open_shelf(hold, error) < 0 || shelf_obtain(hold->shelf, hex, &maker, error) < 0)
        return fetch.code < 0 ? fetch.code : -EIO;
    int fd = openat(shelf_dir_fd(hold->shelf), hex, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return error_set(error, -EIO, "cannot read %s from the blob cache: %m", digest);
    blob_store_renew(hold->store, hex, fd);
    return fd;
}

int blob_hold_put(BlobHold *hold, BlobProducer *produce, void *context, Blob *out, Error *error) {
    int code = open_shelf(hold, error);
    if (code < 0)
        return code;
    AUTO(close)
    int fd = openat(shelf_dir_fd(hold->shelf), ".", O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(error, "cannot write in the blob cache");
    code = produce(context, fd, error);
    return code < 0 ? code : blob_store_put_file(hold->store, fd, out, error);
}
