#include "worker/run/files/collect.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/store/tree.h"
#include "worker/run/files/glob.h"
#include "worker/run/step/mask.h"

enum {
    MAX_FILES = 1000,
    MAX_SKIPPED = 1000,
    MAX_DEPTH = 32,
    MAX_NAMES = 100000,
    MAX_GLOB_TESTS = 10000000,
    CHUNK_BYTES = 64 * 1024,
};

/* Files stay in the result until they add up to this. The rest go to the blob store. */
#define MAX_INLINE_BYTES (4 * MIB)

typedef struct Walk {
    Task *task;
    Globs globs;
    Strings inputs; /* To leave out. Sorted. */
    int64_t names_left;
    int64_t bytes_left; /* Sparse files and hard links can claim far more than scratch holds. */
    int64_t inline_bytes;
    Error *error;
} Walk;

static int open_beneath(int folder, const char *name, int flags) {
    return tree_open(folder, name, flags | O_RDONLY | O_NONBLOCK,
                     RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

static const char *shown_path(const Walk *walk, const char *path) {
    AUTO(buffer_clear) Buffer text = {0};
    utf8_append_lossy(&text, bytes_of(*path ? path : "."));
    return mask_copy(walk->task->plan.secrets, buffer_bytes(&text), &walk->task->result->arena)
        .data;
}

static int skip(Walk *walk, const char *path, const char *reason) {
    Result *result = walk->task->result;
    if (result->skipped_files.count < MAX_SKIPPED)
        *LIST_ADD(&result->arena, &result->skipped_files) =
            (SkippedFile){shown_path(walk, path), reason};
    return 0;
}

static int keep_inline(Walk *walk, int fd, ResultFile *file) {
    Arena *arena = &walk->task->result->arena;
    AUTO(buffer_clear) Buffer data = {0};
    int code = fd_read_all(fd, MAX_INLINE_BYTES, &data);
    if (code < 0)
        return error_set(walk->error, code, "cannot read it: %s", strerrordesc_np(-code));
    file->data = mask_copy(walk->task->plan.secrets, buffer_bytes(&data), arena);
    file->size = (int64_t)file->data.size;
    file->sha256 = arena_text(arena, sha256_of(file->data).hex);
    walk->inline_bytes += file->size;
    return 0;
}

/* Returns a descriptor for a masked copy, which is never on disk. */
static int masked_copy(Pairs secrets, int fd, Error *error) {
    AUTO(close) int copy = memfd_create("collected", MFD_CLOEXEC);
    AUTO(buffer_clear) Buffer out = {0};
    Mask mask = {.secrets = secrets};
    char data[CHUNK_BYTES];
    ssize_t size = -1;
    while (copy >= 0 && (size = read(fd, data, sizeof data)) > 0) {
        mask_feed(&mask, (Bytes){data, (size_t)size}, &out);
        if (fd_write_all(copy, buffer_bytes(&out)) < 0)
            break;
        out.size = 0;
    }
    mask_finish(&mask, &out);
    if (size != 0 || fd_write_all(copy, buffer_bytes(&out)) < 0 || lseek(copy, 0, SEEK_SET) < 0)
        return error_errno(error, "cannot mask it");
    return fd_take(&copy);
}

static int keep_as_blob(Walk *walk, int fd, ResultFile *file) {
    Task *task = walk->task;
    AUTO(close) int masked = -1;
    if (task->plan.secrets.count > 0 &&
        (fd = masked = masked_copy(task->plan.secrets, fd, walk->error)) < 0)
        return fd;
    Blob blob;
    int code = blob_store_put_file(task->host->blob_store, fd, &blob, walk->error);
    if (code < 0)
        return code;
    file->size = (int64_t)blob.size;
    file->blob = arena_text(&task->result->arena, blob.digest);
    file->sha256 = digest_hex(file->blob);
    return 0;
}

static int take_file(Walk *walk, int folder, const char *name, const char *path, int64_t size) {
    Result *result = walk->task->result;
    if (!utf8_is_valid(bytes_of(path)) || strlen(path) > JOB_MAX_PATH_BYTES)
        return skip(walk, path, "bad_name");
    if (result->files.count >= MAX_FILES)
        return skip(walk, path, "too_many_files");
    if (size > walk->bytes_left)
        return skip(walk, path, "too_large");
    AUTO(close) int fd = open_beneath(folder, name, 0);
    if (fd < 0 && errno == EACCES)
        return skip(walk, path, "unreadable");

    ResultFile file = {.path = shown_path(walk, path)};
    int code = fd < 0 ? error_errno(walk->error, "cannot open it")
               : walk->inline_bytes + size <= MAX_INLINE_BYTES ? keep_inline(walk, fd, &file)
                                                               : keep_as_blob(walk, fd, &file);
    if (code < 0)
        return error_wrap(walk->error, code, "The worker could not collect %s", file.path);
    walk->bytes_left -= size;
    *LIST_ADD(&result->arena, &result->files) = file;
    return 0;
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void sort(Strings names) {
    if (names.count > 0)
        qsort(names.items, names.count, sizeof *names.items, by_name);
}

static bool is_input(const Walk *walk, const char *path) {
    Strings inputs = walk->inputs;
    return inputs.count > 0 && bsearch(&path, inputs.items, inputs.count, sizeof path, by_name);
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
    sort(names);
    return names;
}

DEFINE_AUTO(DIR, closedir)

/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it. */
static int walk_folder(Walk *walk, int parent, const char *name, const char *path,
                       const bool *position, int depth) {
    if (depth > MAX_DEPTH)
        return skip(walk, path, "too_deep");
    AUTO(close) int opened = open_beneath(parent, name, O_DIRECTORY);
    if (opened < 0 && errno == EACCES)
        return skip(walk, path, "unreadable");
    AUTO(closedir) DIR *folder = opened < 0 ? NULL : fdopendir(opened);
    if (!folder)
        return error_errno(walk->error, "The worker could not list %s", shown_path(walk, path));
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
        if (fstatat(fd, child, &status, AT_SYMLINK_NOFOLLOW) < 0)
            code = skip(walk, below, "unreadable");
        else if (S_ISDIR(status.st_mode))
            code = walk_folder(walk, fd, child, below, next, depth + 1);
        else if (!globs_matched(walk->globs, next) || is_input(walk, below))
            continue;
        else if (S_ISREG(status.st_mode))
            code = take_file(walk, fd, child, below, status.st_size);
        else
            code = skip(walk, below, S_ISLNK(status.st_mode) ? "symlink" : "special_file");
    }
    return code;
}

bool collect_code_is_untouched(const Task *task, int scratch) {
    struct stat status;
    if (!task->code_file || fstatat(scratch, task->code_file, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISREG(status.st_mode))
        return false;
    AUTO(close) int fd = open_beneath(scratch, task->code_file, 0);
    AUTO(buffer_clear) Buffer text = {0};
    return fd >= 0 && fd_read_all(fd, task->job->code.size, &text) == 0 &&
           bytes_equal(buffer_bytes(&text), task->job->code);
}

int collect_files(Task *task, int scratch, Error *error) {
    Walk walk = {
        .task = task,
        .globs = globs_split(task->job->collect, &task->arena),
        .bytes_left = task->plan.files_bytes,
        .error = error,
    };
    FOR_EACH (file, task->files)
        if (!file->writable)
            *LIST_ADD(&task->arena, &walk.inputs) = file->path;
    if (collect_code_is_untouched(task, scratch))
        *LIST_ADD(&task->arena, &walk.inputs) = task->code_file;
    sort(walk.inputs);
    walk.names_left = MAX_GLOB_TESTS / (int64_t)walk.globs.count;
    if (walk.names_left > MAX_NAMES)
        walk.names_left = MAX_NAMES;
    bool *position = arena_alloc(&task->arena, walk.globs.count, sizeof *position);
    globs_start(walk.globs, position);
    return walk_folder(&walk, scratch, ".", "", position, 0);
}
