#include "worker/jail/runtime/serve/files.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "common/base/scope.h"
#include "worker/jail/kernel.h"

/* The functions here return -1 and set errno. */

enum { WALK_DESCRIPTORS = 32 };

static char at_fault[2 * PATH_MAX];
static size_t top_size;

static int refuse(int code) {
    errno = code;
    return -1;
}

/* Up to `size` bytes. Returns how many there were. */
static int64_t copy(int from, int to, uint64_t size) {
    static char data[SERVE_CHUNK_BYTES];
    uint64_t done = 0;
    for (ssize_t got = 1; got > 0 && done < size; done += (uint64_t)got)
        if ((got = read(from, data, MIN(sizeof data, size - done))) < 0 ||
            kernel_write_all(to, data, (size_t)got) < 0)
            return -1;
    return (int64_t)done;
}

static int read_exactly(void *out, size_t size) {
    for (ssize_t got; size > 0; size -= (size_t)got, out = (char *)out + got)
        if ((got = read(STDIN_FILENO, out, size)) <= 0)
            return refuse(EIO);
    return 0;
}

static void make_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        int made = mkdir(path, 0777);
        *slash = '/';
        if (made < 0 && errno != EEXIST)
            return;
    }
    errno = 0;
}

static int read_file(uint64_t limit_bytes, int32_t *mode) {
    AUTO(close) int fd = open(at_fault, O_RDONLY | O_NOCTTY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if (S_ISDIR(status.st_mode))
        return refuse(EISDIR);
    *mode = status.st_mode & 0777;
    if ((uint64_t)status.st_size > limit_bytes)
        return refuse(EFBIG);
    return copy(fd, STDOUT_FILENO, UINT64_MAX) < 0 ? -1 : 0;
}

/* A parent that could not be made says more than the file that is then not found. */
static int create(int flags, mode_t mode) {
    flags |= O_WRONLY | O_CREAT | O_NOCTTY;
    int fd = open(at_fault, flags, mode);
    if (fd >= 0 || errno != ENOENT)
        return fd;
    make_parents(at_fault);
    return errno ? -1 : open(at_fault, flags, mode);
}

static int write_file(int32_t mode) {
    AUTO(close) int fd = create(O_TRUNC, 0666);
    if (fd < 0 || copy(STDIN_FILENO, fd, UINT64_MAX) < 0)
        return -1;
    return mode < 0 || fchmod(fd, (mode_t)mode) == 0 || errno == EPERM ? 0 : -1;
}

static int pack_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    snprintf(at_fault, sizeof at_fault, "%s", path);
    if (kind == FTW_DNR || kind == FTW_NS)
        return refuse(EACCES);
    mode_t mode = status->st_mode;
    if (place->level == 0 || !(S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode)))
        return 0;
    char target[PATH_MAX];
    ssize_t target_size = S_ISLNK(mode) ? readlink(path, target, sizeof target) : 0;
    AUTO(close) int fd = S_ISREG(mode) ? open(path, O_RDONLY | O_NONBLOCK) : -1;
    if (target_size < 0 || (S_ISREG(mode) && fd < 0))
        return errno == ENOENT ? 0 : -1;
    path += top_size;
    ServeEntry entry = {(uint64_t)(fd >= 0 ? status->st_size : target_size), status->st_mtime, mode,
                        (uint32_t)strlen(path)};
    if (kernel_write_all(STDOUT_FILENO, (const char *)&entry, sizeof entry) < 0 ||
        kernel_write_all(STDOUT_FILENO, path, entry.path_size) < 0 ||
        kernel_write_all(STDOUT_FILENO, target, (size_t)target_size) < 0)
        return -1;
    int64_t copied = fd >= 0 ? copy(fd, STDOUT_FILENO, entry.size) : target_size;
    return copied < 0 ? -1 : (uint64_t)copied < entry.size ? refuse(ESTALE) : 0;
}

static int pack(void) {
    char top[PATH_MAX];
    if (chdir(at_fault) < 0 || !getcwd(top, sizeof top))
        return -1;
    top_size = strlen(top) + (top[1] != '\0');
    return nftw(top, pack_entry, WALK_DESCRIPTORS, FTW_PHYS);
}

static int make_folder(mode_t mode) {
    make_parents(at_fault);
    struct stat status;
    if (stat(at_fault, &status) == 0)
        return S_ISDIR(status.st_mode) ? 0 : refuse(ENOTDIR);
    return mkdir(at_fault, mode | S_IRWXU);
}

static int unpack_entry(const ServeEntry *entry) {
    if (S_ISDIR(entry->mode))
        return make_folder(entry->mode & 0777);
    if (unlink(at_fault) < 0 && errno != ENOENT)
        return -1;
    if (S_ISREG(entry->mode)) {
        AUTO(close) int fd = create(O_EXCL, 0600);
        const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {entry->mtime_s}};
        if (fd < 0 || copy(STDIN_FILENO, fd, entry->size) < 0 || futimens(fd, times) < 0)
            return -1;
        return fchmod(fd, entry->mode & 0777);
    }
    char target[PATH_MAX] = "";
    if (entry->size >= sizeof target)
        return refuse(ENAMETOOLONG);
    if (read_exactly(target, entry->size) < 0)
        return -1;
    make_parents(at_fault);
    return S_ISLNK(entry->mode) ? symlink(target, at_fault) : link(target, at_fault);
}

/* The entries end with one that has no path. */
static int unpack(void) {
    if (make_folder(0777) < 0 || chdir(at_fault) < 0)
        return -1;
    for (ServeEntry entry; read_exactly(&entry, sizeof entry) == 0;) {
        if (entry.path_size == 0)
            return 0;
        if (entry.path_size >= sizeof at_fault)
            return refuse(ENAMETOOLONG);
        at_fault[entry.path_size] = '\0';
        if (read_exactly(at_fault, entry.path_size) < 0 || unpack_entry(&entry) < 0)
            return -1;
    }
    return -1;
}

int files_perform(const ServeStart *start, const char *path, const char *name, int32_t *mode) {
    struct stat status;
    bool goes_inside = *name && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    snprintf(at_fault, sizeof at_fault, "%s%s%s", path, goes_inside ? "/" : "",
             goes_inside ? name : "");
    int result = start->task == SERVE_TASK_READ    ? read_file(start->limit_bytes, mode)
                 : start->task == SERVE_TASK_WRITE ? write_file(start->mode)
                 : start->task == SERVE_TASK_PACK  ? pack()
                                                   : unpack();
    int code = result < 0 ? errno : 0;
    if (code)
        kernel_write_all(STDERR_FILENO, at_fault, strlen(at_fault));
    return code;
}
