#include "common/store/blob/folder.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/store/tree.h"

/* Other users write here, so a name may be a link or a pipe. */
#define READ_FLAGS (O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

enum { MAX_COPIES = 4 };

static char *path_of(const char *folder, const char *hex, unsigned copy) {
    return copy ? xasprintf("%s/" BLOB_NAME_PREFIX "%s.%u", folder, hex, copy)
                : xasprintf("%s/" BLOB_NAME_PREFIX "%s", folder, hex);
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

static bool holds(int fd, const Upload *upload) {
    Sha256 found;
    return lseek(fd, 0, SEEK_SET) == 0 && sha256_of_fd(fd, &found, NULL) == 0 &&
           text_equal(found.hex, upload->sha256.hex);
}

static int write_checked(int fd, const Upload *upload) {
    if (upload->bytes.data)
        return fd_write_all(fd, upload->bytes);
    int code = copy_file(upload->fd, fd, upload->size);
    /* The source may have changed since it was hashed. */
    return code == 0 && !holds(fd, upload) ? -ETXTBSY : code;
}

static int write_blob(const char *folder, const char *path, const Upload *upload) {
    AUTO(free) char *part = xasprintf("%s/.%s", folder, random_id().hex);
    AUTO(close) int fd = open(part, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    int code = write_checked(fd, upload);
    if (code == 0 && (fchmod(fd, 0644) < 0 || fsync(fd) < 0 || rename(part, path) < 0))
        code = -errno;
    if (code < 0)
        unlink(part);
    return code;
}

/* Another user's file is believed only once it is hashed. */
static bool is_stored(const char *path, const Upload *upload, struct stat *status) {
    AUTO(close) int fd = open(path, READ_FLAGS);
    return fd >= 0 && fstat(fd, status) == 0 && S_ISREG(status->st_mode) &&
           (uint64_t)status->st_size == upload->size &&
           (status->st_uid == geteuid() || status->st_uid == 0 || holds(fd, upload));
}

static bool touch(const char *path) {
    return utimensat(AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW) == 0;
}

bool blob_folder_touch(const char *folder, const char *hex) {
    AUTO(free) char *path = path_of(folder, hex, 0);
    return touch(path);
}

/* Returns -EEXIST if the name belongs to an old copy that this user cannot renew. */
static int put_copy(const char *folder, unsigned copy, const Upload *upload) {
    AUTO(free) char *path = path_of(folder, upload_name(upload), copy);
    struct stat status;
    if (is_stored(path, upload, &status))
        return touch(path) || blob_is_young(status.st_mtime) ? 0 : -EEXIST;
    int code = write_blob(folder, path, upload);
    /* In a sticky folder, another user who stored the same blob meanwhile keeps the name. */
    return code == -EPERM && is_stored(path, upload, &status) ? 0 : code;
}

int blob_folder_put(const char *folder, const Upload *upload, Error *error) {
    int code = folder_make(folder, 0755) ?: -EEXIST;
    for (unsigned copy = 0; code == -EEXIST && copy < MAX_COPIES; copy++)
        code = put_copy(folder, copy, upload);
    if (code == -EEXIST) /* It is stored, and a name will be free once the oldest copy expires. */
        return 0;
    if (code < 0)
        return error_set(error, -EIO, "cannot write in the blob store %s (see --blob-store): %s",
                         folder, code == -ETXTBSY ? "the file changed meanwhile" : strerror(-code));
    return 0;
}

static int get_copy(const char *path, uint64_t max_bytes, int to_fd, Error *error) {
    AUTO(close) int fd = open(path, READ_FLAGS);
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

int blob_folder_get(const char *folder, const char *hex, uint64_t max_bytes, int fd, Error *error) {
    int code = -ENOENT;
    for (unsigned copy = 0; code == -ENOENT && copy < MAX_COPIES; copy++) {
        AUTO(free) char *path = path_of(folder, hex, copy);
        code = get_copy(path, max_bytes, fd, error);
    }
    return code;
}

int blob_folder_get_alias(const char *folder, const char *alias, uint64_t max_bytes, int fd,
                          Error *error) {
    AUTO(free) char *path = xasprintf("%s/%s", folder, alias);
    return get_copy(path, max_bytes, fd, error);
}

int blob_folder_open(const char *folder, const char *hex) {
    int fd = -1;
    for (unsigned copy = 0; fd < 0 && copy < MAX_COPIES; copy++) {
        AUTO(free) char *path = path_of(folder, hex, copy);
        fd = open(path, READ_FLAGS);
    }
    return fd;
}

static void move_blob(int former_fd, const char *name, const char *folder, bool keeps_original) {
    AUTO(free) char *path = xasprintf("%s/%s", folder, name);
    AUTO(close) int fd = openat(former_fd, name, READ_FLAGS);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        renameat2(former_fd, name, AT_FDCWD, path, RENAME_NOREPLACE) == 0)
        return;
    /* The folders are on two mounts, or the new one has the name already. */
    Upload upload = {.fd = fd, .size = (uint64_t)status.st_size};
    snprintf(upload.sha256.hex, sizeof upload.sha256.hex, "%s", name + strlen(BLOB_NAME_PREFIX));
    if (!is_stored(path, &upload, &(struct stat){0}) &&
        (write_blob(folder, path, &upload) < 0 || lchown(path, status.st_uid, status.st_gid) < 0))
        return;
    if (!keeps_original)
        unlinkat(former_fd, name, 0);
}

static void move_blobs(const char *former, const char *folder) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(close) int former_fd = open(former, READ_FLAGS | O_DIRECTORY);
    AUTO(free) char *target = former_fd < 0 ? NULL : realpath(folder, NULL);
    Strings names = {0};
    struct stat from, to;
    if (!target || fstat(former_fd, &from) < 0 || stat(target, &to) < 0 ||
        tree_list(former_fd, SIZE_MAX, &arena, &names) < 0)
        return;
    FOR_EACH (name, names) {
        /* Another file system may not last, as when only the state folder is on a volume. */
        if (text_starts_with(*name, BLOB_NAME_PREFIX))
            move_blob(former_fd, *name, folder, from.st_dev != to.st_dev);
        else if (**name == '.' && strlen(*name) == sizeof(RandomId)) /* A write that was cut off. */
            unlinkat(former_fd, *name, 0);
    }
    if (rmdir(former) < 0 || symlink(target, former) < 0)
        log_warning("the blob store is now %s: once that has every blob, delete %s", target,
                    former);
}

void blob_folder_prepare(const char *folder, const char *former) {
    bool is_new = access(folder, F_OK) < 0;
    AUTO(close) int fd = folder_make(folder, 0755) < 0 ? -1 : open(folder, READ_FLAGS);
    struct stat status;
    /*
     * Other users cannot list it, and so can read only the blobs whose digests they know. A mode
     * other than that of a fresh folder or volume is the operator's choice.
     */
    if (fd >= 0 && fstat(fd, &status) == 0 && (is_new || (status.st_mode & ALLPERMS) == 0755))
        fchmod(fd, 01733);
    move_blobs(former, folder);
}
