#include "producer-cli/commands/output/collect.h"

#include <fcntl.h>
#include <string.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "producer-cli/client/host/caller.h"

static bool stays_inside(const char *path) {
    AUTO(free) char *wrapped = xasprintf("/%s/", path);
    return !strstr(wrapped, "//") && !strstr(wrapped, "/./") && !strstr(wrapped, "/../");
}

/* Makes the folders of `*path` and returns the last, leaving `*path` at the file's own name. */
static int open_parent(int root, char **path) {
    AUTO(close) int dir = fcntl(root, F_DUPFD_CLOEXEC, 0);
    if (dir < 0)
        return -errno;
    for (char *slash; (slash = strchr(*path, '/')); *path = slash + 1) {
        *slash = '\0';
        int next = caller_enter_folder(dir, *path, O_NOFOLLOW);
        if (next < 0)
            return next;
        close(dir);
        dir = next;
    }
    return fd_take(&dir);
}

static int fill(int fd, const ResultFile *file, LargeData *large, Error *error) {
    int r = caller_give(fd);
    if (r == 0 && file->blob)
        return large_data_get(large, file->blob, (uint64_t)file->size, fd, error);
    if (r == 0)
        r = fd_write_all(fd, file->data);
    return r < 0 ? error_set(error, r, "%s", strerror(-r)) : 0;
}

static int write_file(int root, const char *prefix, const ResultFile *file, LargeData *large,
                      Error *error) {
    if (!stays_inside(file->path))
        return error_set(error, -EINVAL, "the path leads out of the folder");
    AUTO(free) char *path = xasprintf("%s%s", prefix, file->path);
    char *name = path;
    AUTO(close) int dir = open_parent(root, &name);
    if (dir < 0)
        return error_set(error, dir, "%s", strerror(-dir));

    /* Renaming replaces a link instead of writing through it, and shows no half-written file. */
    AUTO(free) char *draft = xasprintf(".mayfly-%s", random_id().hex);
    AUTO(close) int fd = openat(dir, draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_set(error, -errno, "%s", strerror(errno));
    int r = fill(fd, file, large, error);
    if (r == 0 && renameat(dir, draft, dir, name) < 0)
        r = error_set(error, -errno, "%s", strerror(errno));
    if (r < 0)
        unlinkat(dir, draft, 0);
    return r;
}

static int write_files(const Result *result, const char *folder, const char *prefix,
                       LargeData *large, Error *error) {
    if (result->files.count == 0)
        return 0;
    AUTO(close) int root = caller_open_folder(folder);
    if (root < 0)
        return error_set(error, root, "cannot make the folder %s: %s", folder, strerror(-root));
    int first_failure = 0;
    FOR_EACH (file, result->files) {
        int r = write_file(root, prefix, file, large, first_failure ? NULL : error);
        if (r < 0 && !first_failure)
            first_failure =
                error_wrap(error, r, "cannot write %s/%s%s", folder, prefix, file->path);
    }
    return first_failure;
}

int collect_write(const Result *result, const char *folder, LargeData *large, Error *error) {
    return write_files(result, folder, "", large, error);
}

int collect_write_by_id(const Result *result, const char *folder, LargeData *large, Error *error) {
    const char *id = result->id && result->id[0] ? result->id : "%";
    AUTO(buffer_clear) Buffer prefix = {0};
    for (const char *at = id; *at; at++) {
        bool special = *at == '/' || *at == '%' || (*at == '.' && at == id);
        buffer_printf(&prefix, special ? "%%%02X" : "%c", *at);
    }
    buffer_printf(&prefix, "/");
    return write_files(result, folder, prefix.data, large, error);
}
