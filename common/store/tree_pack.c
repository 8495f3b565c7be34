/* A tree to a tar archive. */
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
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
    char *chunk;
    TreeSize used;
    struct stat top; /* Whoever owns the folder stands for root. */
    Error *error;
} Packer;

static int pack_folder(Packer *packer, int dir_fd, const char *prefix, unsigned depth);

static int write_failed(const Packer *packer) {
    return error_set(packer->error, -EIO, "cannot write the archive: %s",
                     archive_error_string(packer->tar));
}

static int write_header(const Packer *packer, struct archive_entry *entry) {
    return archive_write_header(packer->tar, entry) < ARCHIVE_WARN ? write_failed(packer) : 0;
}

static int pack_content(const Packer *packer, int fd, const char *path, int64_t size) {
    while (size > 0) {
        ssize_t got = read(fd, packer->chunk, size < CHUNK_BYTES ? (size_t)size : CHUNK_BYTES);
        if (got < 0)
            return error_errno(packer->error, "cannot read %s", path);
        if (got == 0)
            return error_set(packer->error, -EIO, "%s shrank while it was read", path);
        if (archive_write_data(packer->tar, packer->chunk, (size_t)got) != got)
            return write_failed(packer);
        size -= got;
    }
    return 0;
}

static struct archive_entry *describe(const Packer *packer, const char *path,
                                      const struct stat *status) {
    struct archive_entry *entry = archive_entry_new();
    if (!entry)
        abort();
    archive_entry_copy_pathname(entry, path);
    /* A jail opens its files to others so that the worker can read them. Undo that. */
    mode_t others = (status->st_mode >> 3) & status->st_mode & S_IRWXO;
    archive_entry_set_mode(entry, (status->st_mode & (S_IFMT | S_IRWXU | S_IRWXG)) | others);
    if (packer->rules->is_rootfs) {
        archive_entry_set_mode(entry, status->st_mode);
        archive_entry_set_uid(entry, status->st_uid == packer->top.st_uid ? 0 : status->st_uid);
        archive_entry_set_gid(entry, status->st_gid == packer->top.st_gid ? 0 : status->st_gid);
    }
    if (!S_ISREG(status->st_mode))
        return entry;
    archive_entry_set_size(entry, status->st_size);
    /* Build tools and Python's bytecode cache go by a file's time. */
    archive_entry_set_mtime(entry, status->st_mtime, status->st_mtim.tv_nsec);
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
    const TreeRules *rules = packer->rules;
    if (code < 0 ||
        (rules->leaves_out && rules->leaves_out(rules->context, dir_fd, name, path, &status)))
        return code;
    if (S_ISLNK(status.st_mode)) {
        ssize_t length = readlinkat(dir_fd, name, packer->chunk, PATH_MAX);
        if (length < 0)
            return error_errno(packer->error, "cannot read %s", path);
        packer->chunk[length] = '\0';
        archive_entry_copy_symlink(entry, packer->chunk);
    }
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
    return pack_content(packer, fd, path, size);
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
    Packer packer = {.rules = rules,
                     .tar = archive_write_new(),
                     .hard_links = archive_entry_linkresolver_new(),
                     .chunk = chunk,
                     .error = error};
    fstat(dir_fd, &packer.top);
    if (!packer.tar || !packer.hard_links)
        abort();
    /* Both keep names as bytes: pax does so in the C locale, which Mayfly never leaves. */
    if (rules->exact_times)
        archive_write_set_format_pax(packer.tar);
    else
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
