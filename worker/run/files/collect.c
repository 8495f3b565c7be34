#include "worker/run/files/collect.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "worker/run/files/glob.h"

enum {
    MAX_FILES = 1000,
    MAX_DEPTH = 32,
    MAX_NAMES = 100000,
    MAX_GLOB_TESTS = 10000000,
};

/* Files stay in the result until they add up to this. The rest go to the blob store. */
#define MAX_INLINE_BYTES (4 * MIB)

typedef struct Walk {
    Scratch *scratch;
    BlobStore *store;
    Globs globs;
    int64_t names_left;
    int64_t bytes_left;
    int64_t inline_bytes;
    Error *error;
} Walk;

static int skip(Walk *walk, const char *path, const char *reason) {
    scratch_skip(walk->scratch, path, reason);
    return 0;
}

static int keep_inline(Walk *walk, int fd, ResultFile *file) {
    Arena *arena = &walk->scratch->result->arena;
    AUTO(buffer_clear) Buffer data = {0};
    int code = fd_read_all(fd, MAX_INLINE_BYTES, &data);
    if (code < 0)
        return error_set(walk->error, code, "cannot read it: %s", strerrordesc_np(-code));
    file->data = arena_bytes(arena, buffer_bytes(&data));
    file->size = (int64_t)file->data.size;
    file->sha256 = arena_text(arena, sha256_of(file->data).hex);
    walk->inline_bytes += file->size;
    return 0;
}

static int keep_as_blob(Walk *walk, int fd, ResultFile *file) {
    Blob blob;
    int code = blob_store_put_file(walk->store, fd, &blob, walk->error);
    if (code < 0)
        return code;
    file->size = (int64_t)blob.size;
    file->blob = arena_text(&walk->scratch->result->arena, blob.digest);
    file->sha256 = digest_hex(file->blob);
    return 0;
}

static int take_file(Walk *walk, ScratchEntry entry) {
    const char *path = entry.path;
    int64_t size = entry.status->st_size;
    Result *result = walk->scratch->result;
    if (!utf8_is_valid(bytes_of(path)) || strlen(path) > JOB_MAX_PATH_BYTES)
        return skip(walk, path, "bad_name");
    if (result->files.count >= MAX_FILES)
        return skip(walk, path, "too_many_files");
    if (size > walk->bytes_left)
        return skip(walk, path, "too_large");
    AUTO(close) int fd = scratch_open_entry(entry.folder, entry.name, 0);
    if (fd < 0 && errno == EACCES)
        return skip(walk, path, "unreadable");
    walk->bytes_left -= size;
    if (fd >= 0 && scratch_withholds(walk->scratch, entry))
        return 0;

    ResultFile file = {.path = scratch_shown_path(walk->scratch, path)};
    int code = fd < 0 ? error_errno(walk->error, "cannot open it")
               : walk->inline_bytes + size <= MAX_INLINE_BYTES ? keep_inline(walk, fd, &file)
                                                               : keep_as_blob(walk, fd, &file);
    if (code < 0)
        return error_wrap(walk->error, code, "The worker could not collect %s", file.path);
    *LIST_ADD(&result->arena, &result->files) = file;
    return 0;
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Sorted, so that the caps leave out the same files on every run. */
static Strings list_names(Walk *walk, DIR *folder, const char *path, Arena *arena) {
    Strings names = {0};
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
            continue;
        if (walk->names_left-- <= 0) {
            skip(walk, path, "too_many_names");
            break;
        }
        *LIST_ADD(arena, &names) = arena_text(arena, entry->d_name);
    }
    if (names.count > 0)
        qsort(names.items, names.count, sizeof *names.items, by_name);
    return names;
}

DEFINE_AUTO(DIR, closedir)

/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it. */
static int walk_folder(Walk *walk, int parent, const char *name, const char *path,
                       const bool *position, int depth) {
    if (depth > MAX_DEPTH)
        return skip(walk, path, "too_deep");
    AUTO(close) int opened = scratch_open_entry(parent, name, O_DIRECTORY);
    if (opened < 0 && errno == EACCES)
        return skip(walk, path, "unreadable");
    AUTO(closedir) DIR *folder = opened < 0 ? NULL : fdopendir(opened);
    if (!folder)
        return error_errno(walk->error, "The worker could not list %s",
                           scratch_shown_path(walk->scratch, path));
    int fd = fd_take(&opened);

    AUTO(arena_clear) Arena arena = {0};
    bool *next = arena_alloc(&arena, walk->globs.count, sizeof *next);
    Strings names = list_names(walk, folder, path, &arena);
    int code = 0;
    for (size_t i = 0; i < names.count && code == 0; i++) {
        const char *child = names.items[i];
        struct stat status;
        if (!globs_step(walk->globs, position, child, next))
            continue;
        AUTO(free) char *below = xasprintf("%s%s%s", path, *path ? "/" : "", child);
        ScratchEntry entry = {fd, child, below, &status};
        if (fstatat(fd, child, &status, AT_SYMLINK_NOFOLLOW) < 0)
            code = skip(walk, below, "unreadable");
        else if (S_ISDIR(status.st_mode))
            code = walk_folder(walk, fd, child, below, next, depth + 1);
        else if (!globs_matched(walk->globs, next) ||
                 scratch_is_untouched_input(walk->scratch, entry))
            continue;
        else if (S_ISREG(status.st_mode))
            code = take_file(walk, entry);
        else
            code = skip(walk, below, S_ISLNK(status.st_mode) ? "symlink" : "special_file");
    }
    return code;
}

int collect_files(Scratch *scratch, Strings patterns, BlobStore *store, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    Walk walk = {.scratch = scratch,
                 .store = store,
                 .globs = globs_split(patterns, &arena),
                 .bytes_left = scratch->max_bytes,
                 .error = error};
    walk.names_left = MIN(MAX_GLOB_TESTS / (int64_t)walk.globs.count, MAX_NAMES);
    bool *position = arena_alloc(&arena, walk.globs.count, sizeof *position);
    globs_start(walk.globs, position);
    return walk_folder(&walk, scratch->fd, ".", "", position, 0);
}
