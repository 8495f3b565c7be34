#include "common/store/blob/garbage.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/text.h"
#include "common/store/blob/upload.h"

#define LOCKS ".in-use"

enum {
    HEX_DIGITS = 64,
    OPEN_TRIES = 1,
    LOCK_TRIES = 200,
    LOCK_PAUSE_US = 5000,
    ABANDONED_AFTER_S = 86400
};

DEFINE_AUTO(DIR, closedir)

static size_t count_hex(const char *text) {
    return strspn(text, "0123456789abcdef");
}

bool garbage_is_due(Garbage *garbage, const char *name, time_t used) {
    if (!text_starts_with(name, BLOB_NAME_PREFIX))
        return false;
    const char *digits = name + strlen(BLOB_NAME_PREFIX), *rest = digits + count_hex(digits);
    bool is_copy = rest[0] == '.' && rest[1] >= '1' && rest[1] <= '9' && !rest[2];
    if (rest - digits != HEX_DIGITS || (*rest && !is_copy))
        return false;
    bool is_due = used < garbage->before;
    garbage->kept_blobs += !is_due;
    return is_due;
}

/* Other users write here, so the name may be a link or a pipe. */
static int open_locks(const char *folder) {
    AUTO(free) char *path = xasprintf("%s/" LOCKS, folder);
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        fchmod(fd, 0666);
    return fd < 0 && errno == EEXIST ? open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                                     : fd;
}

static bool try_lock(int fd, const char *hex, short type) {
    char digits[16];
    snprintf(digits, sizeof digits, "%.15s", hex);
    struct flock byte = {.l_type = type, .l_start = strtoll(digits, NULL, 16), .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &byte) == 0;
}

/* A collection has the lock only for a moment, and no other user may hold a job up for longer. */
void garbage_spare(const char *folder, const char *hex, int *lock_fd) {
    for (int tries = 0; tries < LOCK_TRIES; tries++, usleep(LOCK_PAUSE_US)) {
        if (*lock_fd < 0)
            *lock_fd = open_locks(folder);
        if (*lock_fd < 0 && tries >= OPEN_TRIES) /* This user cannot write in the store. */
            return;
        struct stat status;
        if (!try_lock(*lock_fd, hex, F_RDLCK))
            continue;
        if (fstat(*lock_fd, &status) < 0 || status.st_nlink > 0)
            return;
        fd_close(lock_fd); /* It was removed before the lock took hold. */
    }
}

void garbage_release(const char *folder, int *lock_fd) {
    struct stat status;
    if (*lock_fd >= 0 && fcntl(*lock_fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0 &&
        fstat(*lock_fd, &status) == 0 && status.st_nlink > 0) {
        AUTO(free) char *path = xasprintf("%s/" LOCKS, folder);
        unlink(path);
    }
    fd_close(lock_fd);
}

/* Returns -1 and sets errno on failure. */
static int collect_file(int dir_fd, int lock_fd, const char *name, Garbage *garbage) {
    struct stat status;
    if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
        return 0;
    bool is_cut_off = name[0] == '.' && strlen(name) == sizeof(RandomId) &&
                      !name[1 + count_hex(name + 1)] &&
                      time(NULL) - status.st_mtime > ABANDONED_AFTER_S;
    if (is_cut_off && !garbage->is_dry_run)
        unlinkat(dir_fd, name, 0);
    if (!garbage_is_due(garbage, name, status.st_mtime))
        return 0;
    const char *hex = name + strlen(BLOB_NAME_PREFIX);
    bool is_free = try_lock(lock_fd, hex, F_WRLCK);
    if (!is_free && errno != EAGAIN)
        return -1;
    /* A job may have used it, and ended, since the first look. */
    bool goes = is_free && fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                status.st_mtime < garbage->before;
    if (goes && !garbage->is_dry_run && unlinkat(dir_fd, name, 0) < 0 && errno != ENOENT)
        return -1;
    try_lock(lock_fd, hex, F_UNLCK);
    garbage->blobs += goes;
    garbage->bytes += goes ? (uint64_t)status.st_size : 0;
    garbage->kept_blobs += !goes;
    return 0;
}

int garbage_collect_folder(const char *folder, Garbage *garbage, Error *error) {
    AUTO(closedir) DIR *dir = opendir(folder);
    int lock_fd = -1, code = 0;
    if (dir)
        garbage_spare(folder, "0", &lock_fd); /* So that the file stays meanwhile. */
    if (!dir || lock_fd < 0)
        return error_errno(error, "cannot go through the blob store %s%s", folder,
                           errno == EACCES ? " (try sudo)" : "");
    for (const struct dirent *entry; code == 0 && (entry = readdir(dir));)
        if (collect_file(dirfd(dir), lock_fd, entry->d_name, garbage) < 0)
            code = error_errno(error, "cannot delete %s/%s", folder, entry->d_name);
    garbage_release(folder, &lock_fd);
    return code;
}
