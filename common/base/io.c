#include "common/base/io.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/digest.h"

enum { CHUNK_BYTES = 32 * 1024 };

int fd_write_all(int fd, Bytes bytes) {
    for (size_t done = 0; done < bytes.size;) {
        ssize_t wrote = TEMP_FAILURE_RETRY(write(fd, bytes.data + done, bytes.size - done));
        if (wrote < 0)
            return -errno;
        done += (size_t)wrote;
    }
    return 0;
}

int fd_read_all(int fd, size_t max_bytes, Buffer *out) {
    struct stat status;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && (size_t)status.st_size > max_bytes &&
        (size_t)status.st_size > max_bytes + (size_t)lseek(fd, 0, SEEK_CUR))
        return -EFBIG;
    char chunk[CHUNK_BYTES];
    for (size_t total = 0;;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk));
        if (got < 0)
            return -errno;
        total += (size_t)got;
        if (total > max_bytes)
            return -EFBIG;
        buffer_append(out, chunk, (size_t)got);
        if (got == 0)
            return 0;
    }
}

int file_read(int dir, const char *path, size_t max_bytes, Buffer *out) {
    AUTO(close) int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    return fd < 0 ? -errno : fd_read_all(fd, max_bytes, out);
}

int file_replace(int dir, const char *path, mode_t mode, Bytes bytes) {
    AUTO(free) char *draft = xasprintf("%s.%.12s.tmp", path, random_id().hex);
    AUTO(close) int fd = openat(dir, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return -errno;
    int code = fd_write_all(fd, bytes);
    if (code == 0 && (fsync(fd) < 0 || renameat(dir, draft, dir, path) < 0))
        code = -errno;
    if (code < 0)
        unlinkat(dir, draft, 0);
    return code;
}

int folder_make(const char *path, mode_t mode) {
    AUTO(free) char *partial = xstrdup(path);
    for (char *slash = partial; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(partial, mode); /* If it matters, the last step fails for the same reason. */
        *slash = '/';
    }
    struct stat status;
    if ((mkdir(path, mode) < 0 && errno != EEXIST) || stat(path, &status) < 0)
        return -errno;
    return S_ISDIR(status.st_mode) ? 0 : -ENOTDIR;
}

/* Without /proc the path leads nowhere, and whoever opens it says so. */
const char *helper_path(Arena *arena, const char *name) {
    AUTO(free) char *self = realpath("/proc/self/exe", NULL);
    return arena_printf(arena, "%s/%s", self ? dirname(self) : "/proc/self/exe", name);
}
