#include "common/store/blob/store.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/store/blob/s3.h"
#include "common/store/state.h"

struct BlobStore {
    char *location;
    char *state_dir; /* Set when the store is the default one, inside it. */
    S3 *s3;          /* NULL for a folder. */
};

int blob_store_open(const Settings *settings, BlobStore **out, Error *error) {
    AUTO(blob_store_free) BlobStore *store = xcalloc(1, sizeof *store);
    const char *place = settings->blob_store;
    if (!place) {
        store->state_dir = xstrdup(settings->state_dir);
        store->location = xasprintf("%s/" STATE_STORE, settings->state_dir);
    } else if (text_starts_with(place, "s3://")) {
        int code = s3_new(settings, &store->s3, error);
        if (code < 0)
            return code;
        store->location = xstrdup(place);
    } else if (text_starts_with(place, "file://")) {
        store->location = xstrdup(place + strlen("file://"));
    } else if (strstr(place, "://")) {
        return error_set(error, -EINVAL, "blob-store must be a folder or s3://BUCKET/PREFIX");
    } else {
        store->location = xstrdup(place);
    }
    *out = TAKE(store);
    return 0;
}

void blob_store_free(BlobStore *store) {
    if (!store)
        return;
    s3_free(store->s3);
    free(store->location);
    free(store->state_dir);
    free(store);
}

static int copy_file(int from_fd, int to_fd, uint64_t size) {
    for (off_t offset = 0; (uint64_t)offset < size;) {
        ssize_t sent = sendfile(to_fd, from_fd, &offset, size - (uint64_t)offset);
        if (sent == 0)
            return -EIO;
        if (sent < 0 && errno != EINTR)
            return -errno;
    }
    return 0;
}

static int hash_file(int fd, Sha256 *sha256, int64_t *size) {
    return lseek(fd, 0, SEEK_SET) < 0 ? -errno : sha256_of_fd(fd, sha256, size);
}

static int write_checked(int fd, const Upload *upload) {
    if (upload->bytes.data)
        return fd_write_all(fd, upload->bytes);
    Sha256 written;
    int code = copy_file(upload->fd, fd, upload->size);
    if (code == 0)
        code = hash_file(fd, &written, NULL);
    /* The source may have changed since it was hashed. */
    return code == 0 && strcmp(written.hex, upload->sha256.hex) != 0 ? -ETXTBSY : code;
}

/* Another user's file is believed only once it is hashed. */
static bool is_stored(const char *path, const Upload *upload) {
    AUTO(close) int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    Sha256 found;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        (uint64_t)status.st_size != upload->size)
        return false;
    return status.st_uid == geteuid() || status.st_uid == 0 ||
           (hash_file(fd, &found, NULL) == 0 && text_equal(found.hex, upload->sha256.hex));
}

static int folder_put(const BlobStore *store, const char *name, const Upload *upload) {
    AUTO(free) char *path = xasprintf("%s/%s", store->location, name);
    if (is_stored(path, upload))
        return 0;
    if (store->state_dir)
        fd_close(&(int){state_open(store->state_dir, STATE_STORE, NULL)});
    int code = folder_make(store->location, 0755);
    if (code < 0)
        return code;

    AUTO(free) char *part = xasprintf("%s/.%s", store->location, random_id().hex);
    AUTO(close) int fd = open(part, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    code = write_checked(fd, upload);
    if (code == 0 && (fchmod(fd, 0644) < 0 || fsync(fd) < 0 || rename(part, path) < 0))
        code = -errno;
    if (code < 0)
        unlink(part);
    /* In a sticky folder, another user who stored the same blob meanwhile keeps the name. */
    return code == -EPERM && is_stored(path, upload) ? 0 : code;
}

static int put(const BlobStore *store, const Upload *upload, Blob *out, Error *error) {
    AUTO(free) char *name = xasprintf("sha256-%s", upload->sha256.hex);
    uint64_t stored_size = 0;
    int code = 0;
    if (!store->s3) {
        code = folder_put(store, name, upload);
        if (code < 0)
            return error_set(
                error, -EIO, "cannot write in the blob store %s (see --blob-store): %s",
                store->location, code == -ETXTBSY ? "the file changed meanwhile" : strerror(-code));
    } else if (s3_size(store->s3, name, &stored_size, NULL) < 0 || stored_size != upload->size) {
        code = s3_put(store->s3, name, upload, error);
        if (code < 0)
            return code;
    }
    snprintf(out->digest, sizeof out->digest, DIGEST_PREFIX "%s", upload->sha256.hex);
    out->size = upload->size;
    return 0;
}

int blob_store_put(BlobStore *store, Bytes bytes, Blob *out, Error *error) {
    Upload upload = {.bytes = bytes.data ? bytes : bytes_of(""), .fd = -1, .size = bytes.size};
    upload.sha256 = sha256_of(upload.bytes);
    return put(store, &upload, out, error);
}

int blob_store_put_file(BlobStore *store, int fd, Blob *out, Error *error) {
    Upload upload = {.fd = fd};
    int64_t size = 0;
    int code = hash_file(fd, &upload.sha256, &size);
    if (code < 0)
        return error_set(error, code, "cannot read the file: %s", strerror(-code));
    upload.size = (uint64_t)size;
    return put(store, &upload, out, error);
}

static int folder_get(const BlobStore *store, const char *name, uint64_t max_bytes, int to_fd,
                      Error *error) {
    AUTO(free) char *path = xasprintf("%s/%s", store->location, name);
    /* Other users write here, so the name may be a link or a pipe. */
    AUTO(close) int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 && errno == ELOOP)
        return -EBADMSG;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(error, "cannot read %s", path);
    if (!S_ISREG(status.st_mode))
        return -EBADMSG;
    if ((uint64_t)status.st_size > max_bytes)
        return -EFBIG;
    int code = copy_file(fd, to_fd, (uint64_t)status.st_size);
    return code < 0 ? error_set(error, -EIO, "cannot copy %s: %s", path, strerror(-code)) : 0;
}

int blob_store_get(BlobStore *store, const char *digest, uint64_t max_bytes, int fd, Error *error) {
    const char *hex = digest_hex(digest);
    if (!hex)
        return error_set(error, -EILSEQ, "a digest is \"sha256:\" and 64 lower-case hex digits");
    AUTO(free) char *name = xasprintf("sha256-%s", hex);
    int code = store->s3 ? s3_get(store->s3, name, max_bytes, fd, error)
                         : folder_get(store, name, max_bytes, fd, error);
    Sha256 found;
    if (code == 0 && hash_file(fd, &found, NULL) < 0)
        return error_set(error, -EIO, "cannot read back the blob %s", digest);
    if (code == -EBADMSG || (code == 0 && strcmp(found.hex, hex) != 0))
        return error_set(error, -EBADMSG,
                         "the blob %s is corrupt: delete %s from %s and send the data again",
                         digest, name, store->location);
    if (code == -ENOENT)
        return error_set(error, code,
                         "the blob %s is not in %s: client and worker need the same --blob-store",
                         digest, store->location);
    if (code == -EFBIG)
        return error_set(error, code, "the blob %s is larger than the %s allowed", digest,
                         size_text((int64_t)max_bytes).text);
    return code;
}

const char *blob_refusal(int code) {
    switch (code) {
    case -ENOENT:
        return "blob_missing";
    case -EBADMSG:
        return "blob_corrupt";
    case -EFBIG:
        return "blob_too_large";
    case -EILSEQ:
        return "invalid_digest";
    default:
        return NULL;
    }
}
