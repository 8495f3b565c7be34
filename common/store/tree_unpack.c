/*
 * A tar archive to a tree. libarchive only parses. The kernel resolves each entry's parent inside
 * the tree, and the entry is then made by its last name alone, which is never followed.
 */
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>

#include "common/store/tree.h"

typedef struct Unpacker {
    const TreeRules *rules;
    struct archive *tar;
    int root_fd;
    TreeSize *used;
    Error *error;
} Unpacker;

static int damaged(const Unpacker *unpacker) {
    const char *cause = archive_error_string(unpacker->tar);
    return error_set(unpacker->error, -EBADMSG, "it is not a whole tar archive: %s",
                     cause ? cause : "it ends early");
}

/* Words errno for `path`, and tells the archive's faults from the host's. */
static int failed(const Unpacker *unpacker, const char *path) {
    bool is_hostile = errno == ELOOP || errno == EXDEV || errno == ENOTDIR || errno == ENOENT ||
                      errno == EEXIST || errno == ENAMETOOLONG || errno == EMLINK;
    if (errno == ELOOP)
        return error_set(unpacker->error, -EBADMSG, "%s leads through a symbolic link", path);
    int code = error_errno(unpacker->error, "cannot unpack %s", path);
    return is_hostile ? -EBADMSG : code;
}

static const char *last_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static char *parent_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? xasprintf("%.*s", (int)(slash - path), path) : xstrdup(".");
}

static int open_folder(const Unpacker *unpacker, const char *path) {
    return tree_open(unpacker->root_fd, path, O_PATH | O_DIRECTORY,
                     RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

/* This and the next two return -1 and errno, for failed() to word. */
static int make_folder(int dir_fd, const char *name) {
    if (mkdirat(dir_fd, name, 0700) < 0 && errno != EEXIST)
        return -1;
    AUTO(close) int fd = openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? -1 : fchmod(fd, 0755);
}

static int make_hard_link(const Unpacker *unpacker, int dir_fd, const char *name,
                          const char *target) {
    AUTO(free) char *parent = parent_of(target);
    AUTO(close) int parent_fd = open_folder(unpacker, parent);
    if (parent_fd >= 0 && linkat(parent_fd, last_name(target), dir_fd, name, 0) == 0)
        return 0;
    if (errno == EPERM) /* The target is a folder. */
        errno = ENOENT;
    return -1;
}

/* Clears the way for an entry. Folders merge; anything else is replaced. */
static int make_room(int dir_fd, const char *name, bool is_folder) {
    if (unlinkat(dir_fd, name, 0) == 0 || errno == ENOENT || (errno == EISDIR && is_folder))
        return 0;
    if (errno == EISDIR)
        errno = -tree_remove(dir_fd, name);
    return errno ? -1 : 0;
}

/* Opens the folder that holds `path`, making it if the archive did not list it. */
static int open_parent(Unpacker *unpacker, const char *path) {
    AUTO(free) char *parent = parent_of(path);
    int fd = open_folder(unpacker, parent);
    if (fd < 0 && errno == ENOENT && strchr(path, '/')) {
        AUTO(close) int above_fd = open_parent(unpacker, parent);
        if (above_fd < 0)
            return above_fd;
        int code = tree_count(unpacker->rules, unpacker->used, 0, unpacker->error);
        if (code < 0)
            return code;
        if (make_folder(above_fd, last_name(parent)) == 0)
            fd = open_folder(unpacker, parent);
    }
    return fd < 0 ? failed(unpacker, path) : fd;
}

static int write_content(const Unpacker *unpacker, int fd, const char *path, int64_t size) {
    for (;;) {
        const void *data = NULL;
        size_t length = 0;
        la_int64_t offset = 0;
        int status = archive_read_data_block(unpacker->tar, &data, &length, &offset);
        if (status == ARCHIVE_EOF)
            return ftruncate(fd, size) < 0 ? failed(unpacker, path) : 0;
        if (status != ARCHIVE_OK || offset < 0 || offset > size || length > (size_t)(size - offset))
            return damaged(unpacker);
        for (size_t done = 0; done < length;) {
            ssize_t put =
                pwrite(fd, (const char *)data + done, length - done, offset + (off_t)done);
            if (put < 0)
                return failed(unpacker, path);
            done += (size_t)put;
        }
    }
}

int tree_write_file(struct archive *tar, struct archive_entry *entry, int fd, mode_t mode,
                    Error *error) {
    const Unpacker unpacker = {.tar = tar, .error = error};
    const char *path = archive_entry_pathname(entry);
    int code = write_content(&unpacker, fd, path, archive_entry_size(entry));
    struct timespec time = {.tv_sec = archive_entry_mtime(entry)};
    if (code == 0 && (fchmod(fd, mode) < 0 || futimens(fd, (struct timespec[]){time, time}) < 0))
        return failed(&unpacker, path);
    return code;
}

static int unpack_file(const Unpacker *unpacker, int dir_fd, const char *path,
                       struct archive_entry *entry) {
    AUTO(close)
    int fd = openat(dir_fd, last_name(path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    mode_t mode = archive_entry_perm(entry) & 0111 ? 0755 : 0644;
    return fd < 0 ? failed(unpacker, path)
                  : tree_write_file(unpacker->tar, entry, fd, mode, unpacker->error);
}

static int make_entry(const Unpacker *unpacker, int dir_fd, const char *path,
                      struct archive_entry *entry) {
    const char *name = last_name(path);
    const char *hard_link = archive_entry_hardlink(entry);
    char target[PATH_MAX] = "";
    int code = hard_link ? tree_clean_path(unpacker->rules, hard_link, target, unpacker->error) : 0;
    if (code < 0 || strcmp(target, path) == 0)
        return code;
    mode_t type = hard_link ? 0 : archive_entry_filetype(entry);
    if (make_room(dir_fd, name, type == AE_IFDIR) < 0)
        return failed(unpacker, path);

    if (type == AE_IFREG)
        return unpack_file(unpacker, dir_fd, path, entry);
    if (hard_link)
        code = make_hard_link(unpacker, dir_fd, name, target);
    else if (type == AE_IFDIR)
        code = make_folder(dir_fd, name);
    else if (type == AE_IFLNK && archive_entry_symlink(entry))
        code = symlinkat(archive_entry_symlink(entry), dir_fd, name);
    return code < 0 ? failed(unpacker, path) : 0;
}

static int unpack_entry(Unpacker *unpacker, struct archive_entry *entry) {
    char path[PATH_MAX];
    int code =
        tree_clean_path(unpacker->rules, archive_entry_pathname(entry), path, unpacker->error);
    if (code < 0)
        return code;
    uint64_t bytes = (uint64_t)archive_entry_size(entry);
    code = tree_count(unpacker->rules, unpacker->used, bytes, unpacker->error);
    if (code < 0 || !path[0])
        return code;

    AUTO(close) int dir_fd = open_parent(unpacker, path);
    if (dir_fd < 0)
        return dir_fd;
    return make_entry(unpacker, dir_fd, path, entry);
}

int tree_next_entry(struct archive *tar, struct archive_entry **entry, Error *error) {
    int status = archive_read_next_header(tar, entry);
    /* A warning is about a name outside the locale, whose bytes are still right. */
    if (status == ARCHIVE_OK || status == ARCHIVE_WARN)
        return 0;
    *entry = NULL;
    return status == ARCHIVE_EOF ? 0 : damaged(&(Unpacker){.tar = tar, .error = error});
}

static int unpack_all(Unpacker *unpacker) {
    for (struct archive_entry *entry;;) {
        int code = tree_next_entry(unpacker->tar, &entry, unpacker->error);
        if (!entry || (code = unpack_entry(unpacker, entry)) < 0)
            return code;
    }
}

int tree_unpack(int tar_fd, int dir_fd, const TreeRules *rules, TreeSize *used, Error *error) {
    enum { BLOCK_BYTES = 128 * 1024 };
    struct archive *tar = archive_read_new();
    if (!tar)
        abort();
    archive_read_support_format_tar(tar);
    int code = archive_read_open_fd(tar, tar_fd, BLOCK_BYTES) == ARCHIVE_OK
                   ? unpack_all(&(Unpacker){rules, tar, dir_fd, used, error})
                   : damaged(&(Unpacker){.tar = tar, .error = error});
    archive_read_free(tar);
    return code;
}
