#include "worker/run/episode/transfer.h"

#include <archive.h>
#include <archive_entry.h>
#include <limits.h>
#include <string.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/store/tree.h"
#include "worker/jail/protocol/plan.h"
#include "worker/jail/protocol/serve.h"
#include "worker/run/secrets/mask.h"

enum { ENTRIES_MAX = 1000000, SKIPPED_LISTED_MAX = 100 };

typedef struct archive TarArchive;
typedef struct archive_entry TarEntry;
DEFINE_AUTO(TarArchive, archive_free)
DEFINE_AUTO(TarEntry, archive_entry_free)

static const TreeRules rules = {.limit = {CALL_DATA_MAX_BYTES, ENTRIES_MAX}};

static int put(int fd, const void *data, size_t size, Error *error) {
    int r = fd_write_all(fd, (Bytes){data, size});
    return r < 0 ? error_set(error, r, "cannot hold the folder: %s", strerror(-r)) : 0;
}

static int damaged(TarArchive *tar, Error *error) {
    return error_set(error, -EBADMSG, "it is not a whole tar archive: %s",
                     archive_error_string(tar) ?: "a file is cut short");
}

static int take_entry(TarArchive *tar, TarEntry *from, int fd, TreeSize *used, Error *error) {
    char path[PATH_MAX], first_name[PATH_MAX];
    const char *target = archive_entry_symlink(from);
    ServeEntry entry = {0, archive_entry_mtime(from), archive_entry_mode(from)};
    int r = tree_clean_path(&rules, archive_entry_pathname(from) ?: "", path, error);
    if (r >= 0 && archive_entry_hardlink(from)) {
        r = tree_clean_path(&rules, archive_entry_hardlink(from), first_name, error);
        target = first_name;
        entry.mode = 0;
    }
    if (r < 0 || !*path || !(target || S_ISREG(entry.mode) || S_ISDIR(entry.mode)))
        return r < 0 ? r : 0;
    entry.path_size = (uint32_t)strlen(path);
    entry.size = target                ? strlen(target)
                 : S_ISREG(entry.mode) ? (uint64_t)archive_entry_size(from)
                                       : 0;
    if ((r = tree_count(&rules, used, entry.size, error)) < 0 ||
        (r = put(fd, &entry, sizeof entry, error)) < 0 ||
        (r = put(fd, path, entry.path_size, error)) < 0)
        return r;
    if (target)
        return put(fd, target, entry.size, error);
    AUTO(free) char *data = xrealloc(NULL, SERVE_CHUNK_BYTES, 1);
    for (uint64_t left = entry.size; r == 0 && left > 0;) {
        la_ssize_t size = archive_read_data(tar, data, SERVE_CHUNK_BYTES);
        if (size <= 0 || (uint64_t)size > left)
            return damaged(tar, error);
        r = put(fd, data, (size_t)size, error);
        left -= (uint64_t)size;
    }
    return r;
}

int transfer_from_tar(int tar_fd, int entries_fd, Error *error) {
    AUTO(archive_free) TarArchive *tar = archive_read_new();
    archive_read_support_format_tar(tar);
    archive_read_support_format_empty(tar);
    if (archive_read_open_fd(tar, tar_fd, SERVE_CHUNK_BYTES) != ARCHIVE_OK)
        return damaged(tar, error);
    TreeSize used = {0};
    TarEntry *entry;
    for (int state; (state = archive_read_next_header(tar, &entry)) != ARCHIVE_EOF;) {
        int r = state < ARCHIVE_WARN || state == ARCHIVE_RETRY
                    ? damaged(tar, error)
                    : take_entry(tar, entry, entries_fd, &used, error);
        if (r < 0)
            return r;
    }
    return put(entries_fd, &(ServeEntry){0}, sizeof(ServeEntry), error);
}

bool transfer_holds_secret(Pairs secrets, Bytes bytes) {
    FOR_EACH (secret, secrets) {
        Bytes core = mask_core(secret->value);
        if (bytes.size && memmem(bytes.data, bytes.size, core.data, core.size))
            return true;
    }
    return false;
}

/* It may climb first, as far as the top, and then only descend: ".." after a link could be
 * anywhere. */
static bool stays_inside(const char *path, const char *target) {
    for (; text_starts_with(target, "../") || text_starts_with(target, "./");
         target = strchr(target, '/') + 1)
        if (target[1] == '.' && !(path = strchr(path + 1, '/')))
            return false;
    AUTO(free) char *parts = xasprintf("/%s/", target);
    return *target && *target != '/' && !strstr(parts, "/../");
}

static void skip(TransferReport report, Bytes path, const char *reason) {
    AUTO(buffer_clear) Buffer shown = {0};
    text_append_escaped(&shown, path, NULL);
    if (json_array_size(report.skipped) < SKIPPED_LISTED_MAX)
        json_array_append_new(
            report.skipped,
            json_pack("{ss ss}", "path", buffer_bytes(&shown).data, "reason", reason));
}

static int give_entry(TarArchive *tar, ServeEntry entry, const char *data, Pairs secrets,
                      TransferReport report) {
    AUTO(arena_clear) Arena arena = {0};
    Bytes path = arena_bytes(&arena, (Bytes){data, entry.path_size});
    Bytes content = {data + entry.path_size, entry.size};
    bool is_link = S_ISLNK(entry.mode) && entry.size < PATH_MAX;
    if (strlen(path.data) < path.size || !jail_path_is_valid(path.data) ||
        !(S_ISREG(entry.mode) || is_link || (S_ISDIR(entry.mode) && entry.size == 0)))
        return -EBADMSG;
    const char *target = is_link ? arena_bytes(&arena, content).data : NULL;
    if (transfer_holds_secret(secrets, path) || transfer_holds_secret(secrets, content)) {
        skip(report, mask_copy(secrets, path, &arena), "holds_secret");
        return 0;
    }
    if (target && !report.keeps_any_link && !stays_inside(path.data, target)) {
        skip(report, path, "link_leaves_folder");
        return 0;
    }
    hasher_add(report.hasher, data, entry.path_size + entry.size);
    AUTO(archive_entry_free) TarEntry *to = archive_entry_new();
    archive_entry_copy_pathname(to, path.data);
    archive_entry_set_mode(to, entry.mode & (S_IFMT | 0777));
    archive_entry_set_mtime(to, entry.mtime_s > 0 && entry.mtime_s < UINT32_MAX ? entry.mtime_s : 0,
                            0);
    archive_entry_copy_symlink(to, target);
    size_t size = target ? 0 : content.size;
    archive_entry_set_size(to, (la_int64_t)size);
    if (archive_write_header(tar, to) < ARCHIVE_WARN ||
        (size && archive_write_data(tar, content.data, size) != (la_ssize_t)size))
        return -EIO;
    return 0;
}

int transfer_to_tar(Bytes entries, Pairs secrets, int tar_fd, TransferReport report, Error *error) {
    AUTO(archive_free) TarArchive *tar = archive_write_new();
    archive_write_set_format_gnutar(tar);
    int r = archive_write_open_fd(tar, tar_fd) == ARCHIVE_OK ? 0 : -EIO;
    ServeEntry entry;
    for (size_t count = 0; r == 0 && entries.size > 0; count++) {
        if (count == ENTRIES_MAX)
            return error_set(error, -EFBIG, "it has over %d files", ENTRIES_MAX);
        if (entries.size < sizeof entry)
            break;
        memcpy(&entry, entries.data, sizeof entry);
        size_t left = entries.size - sizeof entry;
        if (entry.path_size >= PATH_MAX || entry.path_size > left ||
            entry.size > left - entry.path_size)
            break;
        const char *data = entries.data + sizeof entry;
        r = give_entry(tar, entry, data, secrets, report);
        entries = (Bytes){data + entry.path_size + entry.size, left - entry.path_size - entry.size};
    }
    if (r == -EBADMSG || (r == 0 && entries.size > 0))
        return error_set(error, -EBADMSG, "the jail listed its files wrongly");
    if (r < 0 || archive_write_close(tar) != ARCHIVE_OK)
        return error_set(error, -EIO, "cannot pack it: %s", archive_error_string(tar) ?: "");
    return 0;
}
