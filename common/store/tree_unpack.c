/*
 * A tar archive to a tree. libarchive only parses. The kernel resolves each entry's parent inside
 * the tree, and the entry is then made by its last name alone, which is never followed.
 */
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/text.h"
#include "common/store/tree.h"

#define WHITEOUT ".wh."
#define WHITEOUT_OPAQUE ".wh..wh..opq"

typedef struct Unpacker {
    const TreeRules *rules;
    struct archive *tar;
    int root_fd;
    json_t *written; /* A set of this archive's paths, which its own whiteouts must spare. */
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
    uint64_t resolve = unpacker->rules->is_rootfs ? RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS
                                                  : RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS;
    return tree_open(unpacker->root_fd, path, O_PATH | O_DIRECTORY, resolve | RESOLVE_NO_XDEV);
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

static int unpack_file(const Unpacker *unpacker, int dir_fd, const char *path,
                       struct archive_entry *entry) {
    const char *name = last_name(path);
    AUTO(close) int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return failed(unpacker, path);
    int code = write_content(unpacker, fd, path, archive_entry_size(entry));
    if (code < 0)
        return code;
    mode_t mode = archive_entry_perm(entry) & 0111 ? 0755 : 0644;
    struct timespec time = {.tv_sec = archive_entry_mtime(entry)};
    if (fchmod(fd, mode) < 0 || futimens(fd, (struct timespec[]){time, time}) < 0)
        return failed(unpacker, path);
    return 0;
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

static int hide(const Unpacker *unpacker, int dir_fd, const char *prefix, const char *name);

static int hide_content(const Unpacker *unpacker, int dir_fd, const char *prefix) {
    AUTO(arena_clear) Arena arena = {0};
    Strings names = {0};
    int code = tree_list(dir_fd, SIZE_MAX, &arena, &names);
    for (size_t i = 0; code == 0 && i < names.count; i++)
        code = hide(unpacker, dir_fd, prefix, names.items[i]);
    return code;
}

/* Removes what earlier layers put at `name`. A whiteout may come after its own layer's files. */
static int hide(const Unpacker *unpacker, int dir_fd, const char *prefix, const char *name) {
    AUTO(free) char *path = xasprintf("%s%s/", prefix, name);
    if (!json_object_getn(unpacker->written, path, strlen(path) - 1))
        return tree_remove(dir_fd, name);
    AUTO(close) int fd = tree_open(dir_fd, name, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    return fd < 0 ? 0 : hide_content(unpacker, fd, path);
}

static int apply_whiteout(const Unpacker *unpacker, int dir_fd, const char *path) {
    const char *name = last_name(path);
    const char *hidden = name + strlen(WHITEOUT);
    if (text_equal(hidden, "") || text_equal(hidden, ".") || text_equal(hidden, ".."))
        return error_set(unpacker->error, -EBADMSG, "the whiteout %s names no file", path);
    AUTO(free) char *prefix = xasprintf("%.*s", (int)(name - path), path);
    errno = -(text_equal(name, WHITEOUT_OPAQUE) ? hide_content(unpacker, dir_fd, prefix)
                                                : hide(unpacker, dir_fd, prefix, hidden));
    return errno ? failed(unpacker, path) : 0;
}

static void note_written(const Unpacker *unpacker, const char *path) {
    for (size_t length = strlen(path); length > 0; length--)
        if (path[length] == '/' || path[length] == '\0')
            json_object_setn_new_nocheck(unpacker->written, path, length, json_true());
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
    if (unpacker->rules->is_rootfs) {
        note_written(unpacker, path);
        if (text_starts_with(last_name(path), WHITEOUT))
            return apply_whiteout(unpacker, dir_fd, path);
    }
    return make_entry(unpacker, dir_fd, path, entry);
}

int tree_unpack_archive(struct archive *tar, int dir_fd, const TreeRules *rules, TreeSize *used,
                        Error *error) {
    json_auto_t *written = json_object();
    Unpacker unpacker = {rules, tar, dir_fd, written, used, error};
    for (;;) {
        struct archive_entry *entry = NULL;
        /* A warning is about a name outside the locale, whose bytes are still right. */
        int status = archive_read_next_header(tar, &entry);
        if (status == ARCHIVE_EOF)
            return 0;
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return damaged(&unpacker);
        int code = unpack_entry(&unpacker, entry);
        if (code < 0)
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
                   ? tree_unpack_archive(tar, dir_fd, rules, used, error)
                   : damaged(&(Unpacker){.tar = tar, .error = error});
    archive_read_free(tar);
    return code;
}
