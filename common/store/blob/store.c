#include "common/store/blob/store.h"

#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/store/blob/folder.h"
#include "common/store/blob/s3.h"

enum { RENEWAL_MEMORY_MS = 10 * 60 * 1000, LEAST_BUCKET_AGE_S = 2 * 86400 };

struct BlobStore {
    char *location;
    char *former; /* For the default store: its old place, which may still hold blobs. */
    S3 *s3;       /* NULL for a folder. */

    pthread_mutex_t renewals_lock;
    json_t *renewals; /* The set of blobs that were renewed since `renewals_ms`. */
    int64_t renewals_ms;
};

/* Beside the state folder, whose content may be lost. */
static char *default_folder(const char *state_dir) {
    size_t length = strlen(state_dir);
    while (length > 1 && state_dir[length - 1] == '/')
        length--;
    AUTO(free)
    char *real = length && state_dir[length - 1] == '.' ? realpath(state_dir, NULL) : NULL;
    return real ? xasprintf("%s-blobs", real) : xasprintf("%.*s-blobs", (int)length, state_dir);
}

int blob_store_open(const Settings *settings, BlobStore **out, Error *error) {
    AUTO(blob_store_free) BlobStore *store = xcalloc(1, sizeof *store);
    pthread_mutex_init(&store->renewals_lock, NULL);
    store->renewals = json_object();
    const char *place = settings->blob_store;
    if (!place) {
        store->location = default_folder(settings->state_dir);
        store->former = xasprintf("%s/store", settings->state_dir);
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

void blob_store_prepare(const BlobStore *store) {
    if (store->former)
        blob_folder_prepare(store->location, store->former);
}

void blob_store_free(BlobStore *store) {
    if (!store)
        return;
    s3_free(store->s3);
    json_decref(store->renewals);
    free(store->location);
    free(store->former);
    free(store);
}

static int hash_file(int fd, Sha256 *sha256, int64_t *size) {
    return lseek(fd, 0, SEEK_SET) < 0 ? -errno : sha256_of_fd(fd, sha256, size);
}

static int put(const BlobStore *store, const Upload *upload, Blob *out, Error *error) {
    int code = store->s3 ? s3_put(store->s3, upload, error)
                         : blob_folder_put(store->location, upload, error);
    if (code < 0)
        return code;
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

/* True once for each blob in a period, so that a batch asks the store once about its input. */
static bool claim_renewal(BlobStore *store, const char *hex) {
    pthread_mutex_lock(&store->renewals_lock);
    if (clock_steady_ms() - store->renewals_ms > RENEWAL_MEMORY_MS) {
        json_object_clear(store->renewals);
        store->renewals_ms = clock_steady_ms();
    }
    bool is_first = !json_object_get(store->renewals, hex);
    json_object_set_new(store->renewals, hex, json_true());
    pthread_mutex_unlock(&store->renewals_lock);
    return is_first;
}

static int put_copy(BlobStore *store, const char *hex, int fd, Error *error) {
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_errno(error, "cannot read the blob");
    Upload upload = {.fd = fd, .size = (uint64_t)status.st_size};
    snprintf(upload.sha256.hex, sizeof upload.sha256.hex, "%s", hex);
    return put(store, &upload, &(Blob){0}, error);
}

int blob_store_refresh(BlobStore *store, const char *hex, Error *error) {
    if (store->s3)
        return s3_refresh(store->s3, hex, error);
    AUTO(close) int fd = blob_folder_open(store->location, hex);
    return fd < 0 ? error_set(error, -ENOENT, "it is not in %s", store->location)
                  : put_copy(store, hex, fd, error);
}

void blob_store_renew(BlobStore *store, const char *hex, int fd) {
    if ((!store->s3 && blob_folder_touch(store->location, hex)) || !claim_renewal(store, hex))
        return;
    Error error;
    if ((fd < 0 ? blob_store_refresh(store, hex, &error) : put_copy(store, hex, fd, &error)) < 0)
        log_warning("the blob " DIGEST_PREFIX "%s is in use, but may expire: %s", hex, error.text);
}

void blob_store_spare(const BlobStore *store, const char *hex, int *lock_fd) {
    if (!store->s3)
        garbage_spare(store->location, hex, lock_fd);
}

void blob_store_release(const BlobStore *store, int *lock_fd) {
    garbage_release(store->location, lock_fd);
}

int blob_store_collect(BlobStore *store, Garbage *garbage, Error *error) {
    if (!store->s3)
        return garbage_collect_folder(store->location, garbage, error);
    if (time(NULL) - garbage->before < LEAST_BUCKET_AGE_S)
        return error_set(
            error, -EINVAL,
            "a bucket does not show which blobs running jobs hold: give a time of at least 2d");
    return s3_collect(store->s3, garbage, error);
}

static char *alias_of(const char *name) {
    return xasprintf(BLOB_ALIAS_PREFIX "%s", sha256_of(bytes_of(name)).hex);
}

int blob_store_set_name(BlobStore *store, const char *name, const char *digest, Error *error) {
    AUTO(free) char *alias = alias_of(name);
    if (store->s3)
        return s3_put_alias(store->s3, alias, bytes_of(digest), error);
    AUTO(close) int dir_fd = open(store->location, O_PATH | O_CLOEXEC);
    errno = -file_replace(dir_fd, alias, 0644, bytes_of(digest));
    return errno ? error_errno(error, "cannot set the name %s in %s%s", name, store->location,
                               errno == EPERM ? ", which another user has set" : "")
                 : 0;
}

int blob_store_find_name(BlobStore *store, const char *name, Blob *out, Error *error) {
    AUTO(free) char *alias = alias_of(name);
    AUTO(close) int fd = memfd_create("name", MFD_CLOEXEC);
    *out = (Blob){0};
    int code = store->s3
                   ? s3_get_alias(store->s3, alias, sizeof out->digest, fd, error)
                   : blob_folder_get_alias(store->location, alias, sizeof out->digest, fd, error);
    if (code == -EFBIG || code == -EBADMSG ||
        (code == 0 &&
         (pread(fd, out->digest, sizeof out->digest - 1, 0) < 0 || !digest_hex(out->digest))))
        return error_set(error, -EBADMSG, "%s in %s is damaged", alias, store->location);
    return code;
}

int blob_store_get(BlobStore *store, const char *digest, uint64_t max_bytes, int fd, Error *error) {
    const char *hex = digest_hex(digest);
    if (!hex)
        return error_set(error, -EILSEQ, "a digest is \"sha256:\" and 64 lower-case hex digits");
    int code = store->s3 ? s3_get(store->s3, hex, max_bytes, fd, error)
                         : blob_folder_get(store->location, hex, max_bytes, fd, error);
    if (code == -ENOENT && store->former)
        code = blob_folder_get(store->former, hex, max_bytes, fd, error);
    Sha256 found;
    if (code == 0 && hash_file(fd, &found, NULL) < 0)
        return error_set(error, -EIO, "cannot read back the blob %s", digest);
    if (code == -EBADMSG || (code == 0 && strcmp(found.hex, hex) != 0))
        return error_set(error, -EBADMSG,
                         "the blob %s is corrupt: delete " BLOB_NAME_PREFIX
                         "%s from %s and send the data again",
                         digest, hex, store->location);
    if (code == -ENOENT)
        return error_set(error, code,
                         "the blob %s is not in %s: client and worker need the same --blob-store",
                         digest, store->location);
    if (code == -EFBIG)
        return error_set(error, code, "the blob %s is larger than the %s allowed", digest,
                         size_text((int64_t)max_bytes).text);
    return code;
}

/* The fact's hash, backwards. */
static Sha256 mark_name(const char *fact) {
    Sha256 hash = sha256_of(bytes_of(fact));
    Sha256 name = {0};
    for (size_t i = 0, last = sizeof name.hex - 2; i <= last; i++)
        name.hex[i] = hash.hex[last - i];
    return name;
}

int blob_store_mark(BlobStore *store, const char *fact, Error *error) {
    Sha256 name = mark_name(fact);
    Upload upload = {bytes_of(""), -1, 0, sha256_of(bytes_of("")), name.hex};
    return put(store, &upload, &(Blob){0}, error);
}

int blob_store_has_mark(BlobStore *store, const char *fact, Error *error) {
    AUTO(close) int fd = memfd_create("mark", MFD_CLOEXEC);
    if (fd < 0)
        return error_errno(error, "cannot read from the blob store");
    Sha256 name = mark_name(fact);
    int code = store->s3 ? s3_get(store->s3, name.hex, KIB, fd, error)
                         : blob_folder_get(store->location, name.hex, KIB, fd, error);
    return code == -ENOENT ? 0 : code < 0 ? code : 1;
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
