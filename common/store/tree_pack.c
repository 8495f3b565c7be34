/* A tree to a tar archive. */
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>

#include "common/store/tree.h"

enum { CHUNK_BYTES = 128 * 1024 };

DEFINE_AUTO(struct archive_entry, archive_entry_free)

typedef struct Packer {
    const TreeRules *rules;
    struct archive *tar;
    struct archive_entry_linkresolver *hard_links;
    json_t *left_out; /* As a set. */
    char *chunk;
    TreeSize used;
    Error *error;
} Packer;

static int pack_folder(Packer *packer, int dir_fd, const char *prefix, unsigned depth);

static int write_failed(const Packer *packer) {
    return error_set(packer->error, -EIO, "cannot write the archive: %s",
                     archive_error_string(packer->tar));
}

static char *filtered(const Packer *packer, const char *text) {
    if (!packer->rules->filter)
        return xstrdup(text);
    Buffer out = {0};
    packer->rules->filter(packer->rules->filter_context, bytes_of(text), true, &out);
    return out.data ?: xstrdup("");
}

static int write_header(const Packer *packer, struct archive_entry *entry) {
    return archive_write_header(packer->tar, entry) < ARCHIVE_WARN ? write_failed(packer) : 0;
}

/* Returns the size of the file once filtered. With `is_measuring` it writes nothing. */
static int64_t pass_content(const Packer *packer, int fd, const char *path, int64_t size,
                            bool is_measuring) {
    AUTO(buffer_clear) Buffer out = {0};
    int64_t total = 0;
    for (int64_t at = 0; at < size;) {
        ssize_t got = pread(fd, packer->chunk,
                            size - at < CHUNK_BYTES ? (size_t)(size - at) : CHUNK_BYTES, at);
        if (got < 0)
            return error_errno(packer->error, "cannot read %s", path);
        if (got == 0)
            return error_set(packer->error, -EIO, "%s shrank while it was read", path);
        at += got;
        Bytes piece = {packer->chunk, (size_t)got};
        if (packer->rules->filter) {
            out.size = 0;
            packer->rules->filter(packer->rules->filter_context, piece, at == size, &out);
            piece = buffer_bytes(&out);
        }
        if (!is_measuring &&
            archive_write_data(packer->tar, piece.data, piece.size) != (ssize_t)piece.size)
            return write_failed(packer);
        total += (int64_t)piece.size;
    }
    return total;
}

static int pack_file(const Packer *packer, int fd, const char *path, struct archive_entry *entry) {
    int64_t size = archive_entry_size(entry);
    /* A filter can change the size, which the header has to give first. */
    int64_t stored = packer->rules->filter ? pass_content(packer, fd, path, size, true) : size;
    if (stored < 0)
        return (int)stored;
    archive_entry_set_size(entry, stored);
    if (write_header(packer, entry) < 0)
        return -EIO;
    stored = pass_content(packer, fd, path, size, false);
    return stored < 0 ? (int)stored : 0;
}

static struct archive_entry *describe(const Packer *packer, const char *path,
                                      const struct stat *status) {
    struct archive_entry *entry = archive_entry_new();
    if (!entry)
        abort();
    AUTO(free) char *stored_path = filtered(packer, path);
    archive_entry_copy_pathname(entry, stored_path);
    /* A jail opens its files to others so that the worker can read them. Undo that. */
    mode_t others = (status->st_mode >> 3) & status->st_mode & S_IRWXO;
    archive_entry_set_mode(entry, (status->st_mode & (S_IFMT | S_IRWXU | S_IRWXG)) | others);
    if (!S_ISREG(status->st_mode))
        return entry;
    archive_entry_set_size(entry, status->st_size);
    /* Build tools and Python's bytecode cache go by a file's time. */
    archive_entry_set_mtime(entry, status->st_mtime, 0);
    if (!packer->rules->copy_hard_links) {
        struct archive_entry *spare = NULL;
        archive_entry_set_dev(entry, status->st_dev);
        archive_entry_set_ino64(entry, (int64_t)status->st_ino);
        archive_entry_set_nlink(entry, (unsigned)status->st_nlink);
        archive_entry_linkify(packer->hard_links, &entry, &spare);
    }
    return entry;
}

static int pack_entry(Packer *packer, int dir_fd, const char *name, const char *path,
                      unsigned depth) {
    struct stat status;
    if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(packer->error, "cannot read %s", path);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) && !S_ISLNK(status.st_mode))
        return tree_count(packer->rules, &packer->used, 0, packer->error);
    if (depth >= TREE_MAX_DEPTH || strlen(path) >= PATH_MAX - 1)
        return error_set(packer->error, -EFBIG, "it is deeper than %d folders or %d characters",
                         TREE_MAX_DEPTH, PATH_MAX - 2);

    AUTO(archive_entry_free) struct archive_entry *entry = describe(packer, path, &status);
    int64_t size = archive_entry_size(entry);
    int code = tree_count(packer->rules, &packer->used, (uint64_t)size, packer->error);
    if (code < 0)
        return code;
    if (S_ISLNK(status.st_mode)) {
        ssize_t length = readlinkat(dir_fd, name, packer->chunk, PATH_MAX);
        if (length < 0)
            return error_errno(packer->error, "cannot read %s", path);
        packer->chunk[length] = '\0';
        AUTO(free) char *target = filtered(packer, packer->chunk);
        archive_entry_copy_symlink(entry, target);
    }
    if (size == 0)
        code = write_header(packer, entry);
    if (code < 0 || (size == 0 && !S_ISDIR(status.st_mode)))
        return code;

    AUTO(close)
    int fd = tree_open(dir_fd, name, O_RDONLY | O_NONBLOCK | O_NOCTTY,
                       RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    /* A mounted folder, such as /proc in a root that is in use, is saved empty. */
    if (fd < 0 && errno == EXDEV && S_ISDIR(status.st_mode))
        return 0;
    if (fd < 0)
        return error_errno(packer->error, "cannot read %s", path);
    if (S_ISDIR(status.st_mode))
        return pack_folder(packer, fd, path, depth + 1);
    return pack_file(packer, fd, path, entry);
}

static int pack_folder(Packer *packer, int dir_fd, const char *prefix, unsigned depth) {
    AUTO(arena_clear) Arena arena = {0};
    Strings names = {0};
    int code = tree_list(dir_fd, packer->rules->limit.entries, &arena, &names);
    if (code == -E2BIG)
        return tree_count(packer->rules, &(TreeSize){.entries = UINT64_MAX}, 0, packer->error);
    if (code < 0)
        return error_set(packer->error, code, "cannot list %s/: %s", depth ? prefix : ".",
                         strerror(-code));
    for (size_t i = 0; code == 0 && i < names.count; i++) {
        AUTO(free) char *path = xasprintf("%s%s%s", prefix, depth ? "/" : "", names.items[i]);
        if (!json_object_get(packer->left_out, path))
            code = pack_entry(packer, dir_fd, names.items[i], path, depth);
    }
    return code;
}

static int pack_references(const Packer *packer) {
    FOR_EACH (reference, packer->rules->references) {
        AUTO(archive_entry_free)
        struct archive_entry *entry =
            describe(packer, reference->path, &(struct stat){.st_mode = S_IFREG | reference->mode});
        archive_entry_copy_hardlink(entry, reference->target);
        if (write_header(packer, entry) < 0)
            return -EIO;
    }
    return 0;
}

int tree_pack(int dir_fd, int tar_fd, const TreeRules *rules, Error *error) {
    AUTO(free) char *chunk = xcalloc(1, CHUNK_BYTES);
    json_auto_t *left_out = json_object();
    FOR_EACH (path, rules->left_out)
        json_object_set_new_nocheck(left_out, *path, json_true());
    Packer packer = {.rules = rules,
                     .left_out = left_out,
                     .tar = archive_write_new(),
                     .hard_links = archive_entry_linkresolver_new(),
                     .chunk = chunk,
                     .error = error};
    if (!packer.tar || !packer.hard_links)
        abort();
    /* GNU's format keeps names as bytes, whatever the locale. */
    archive_write_set_format_gnutar(packer.tar);
    archive_entry_linkresolver_set_strategy(packer.hard_links, ARCHIVE_FORMAT_TAR_GNUTAR);

    int code = archive_write_open_fd(packer.tar, tar_fd) == ARCHIVE_OK
                   ? pack_folder(&packer, dir_fd, "", 0)
                   : write_failed(&packer);
    if (code == 0)
        code = pack_references(&packer);
    if (code == 0 && archive_write_close(packer.tar) != ARCHIVE_OK)
        code = write_failed(&packer);
    archive_write_free(packer.tar);
    archive_entry_linkresolver_free(packer.hard_links);
    return code;
}
