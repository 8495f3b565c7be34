#include "worker/run/files/scratch.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/store/tree.h"
#include "worker/run/secrets/mask.h"

enum { MAX_SKIPPED = 1000, CHUNK_BYTES = 64 * 1024 };

static bool holds(Bytes text, const char *value) {
    Bytes core = mask_core(value);
    return text.size > 0 && core.size > 0 && memmem(text.data, text.size, core.data, core.size);
}

static bool holds_any(Bytes text, Pairs secrets) {
    FOR_EACH (secret, secrets)
        if (holds(text, secret->value))
            return true;
    return false;
}

/* A password such as "postgres" is all over a repository, and withholding it there hides nothing.
 */
static bool was_given(const Scratch *scratch, const char *value) {
    FOR_EACH (file, scratch->given)
        if (!text_equal(file->path, scratch->code_file) &&
            (holds(bytes_of(file->path), value) ||
             (file->kind != JAIL_FILE_BLOB && holds(file->content, value))))
            return true;
    return false;
}

void scratch_open(Scratch *scratch) {
    scratch->places = json_object();
    FOR_EACH (file, scratch->given)
        if (!file->writable || text_equal(file->path, scratch->code_file))
            json_object_set_new_nocheck(scratch->places, file->path,
                                        json_integer(file - scratch->given.items));
    FOR_EACH (secret, scratch->secrets)
        if (!was_given(scratch, secret->value))
            *LIST_ADD(&scratch->arena, &scratch->kept_secrets) = *secret;
}

void scratch_close(Scratch *scratch) {
    json_decref(scratch->places);
    arena_clear(&scratch->arena);
}

int scratch_open_entry(int folder, const char *name, int flags) {
    return tree_open(folder, name, flags | O_RDONLY | O_NONBLOCK,
                     RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

int scratch_read(int folder, const char *path, size_t max_bytes, Buffer *out) {
    AUTO(close) int fd = scratch_open_entry(folder, path, 0);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return -EINVAL;
    return (size_t)status.st_size > max_bytes ? -EFBIG : fd_read_all(fd, max_bytes, out);
}

bool scratch_is_untouched_input(const Scratch *scratch, ScratchEntry entry) {
    if (text_equal(entry.path, scratch->own_file))
        return true;
    const json_t *place = json_object_get(scratch->places, entry.path);
    if (!place || !S_ISREG(entry.status->st_mode))
        return false;
    const JailFile *file = &scratch->given.items[json_integer_value(place)];
    if (file->kind != JAIL_FILE_REGULAR || (size_t)entry.status->st_size != file->content.size)
        return false;
    AUTO(buffer_clear) Buffer text = {0};
    return scratch_read(entry.folder, entry.name, file->content.size, &text) == 0 &&
           (text.size == 0 || bytes_equal(buffer_bytes(&text), file->content));
}

/* A file that cannot be read counts as holding one. */
static bool file_holds_any(ScratchEntry entry, Pairs secrets) {
    size_t size = CHUNK_BYTES;
    FOR_EACH (secret, secrets)
        size = MAX(size, CHUNK_BYTES + strlen(secret->value));
    AUTO(free) char *chunk = xrealloc(NULL, size, 1);
    AUTO(close) int fd = scratch_open_entry(entry.folder, entry.name, 0);
    for (off_t at = 0; at < entry.status->st_size; at += CHUNK_BYTES) {
        ssize_t got = pread(fd, chunk, size, at);
        if (got < 0 || holds_any((Bytes){chunk, (size_t)got}, secrets))
            return true;
    }
    return false;
}

static bool link_holds_any(ScratchEntry entry, Pairs secrets) {
    char target[PATH_MAX];
    ssize_t size = readlinkat(entry.folder, entry.name, target, sizeof target);
    return size < 0 || holds_any((Bytes){target, (size_t)size}, secrets);
}

bool scratch_withholds(Scratch *scratch, ScratchEntry entry) {
    Pairs secrets = scratch->kept_secrets;
    mode_t mode = entry.status->st_mode;
    bool found = secrets.count > 0 && (holds_any(bytes_of(entry.path), secrets) ||
                                       (S_ISREG(mode) && file_holds_any(entry, secrets)) ||
                                       (S_ISLNK(mode) && link_holds_any(entry, secrets)));
    if (found) {
        scratch->withheld++;
        scratch_skip(scratch, entry.path, "secret");
    }
    return found;
}

const char *scratch_shown_path(const Scratch *scratch, const char *path) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(buffer_clear) Buffer text = {0};
    utf8_append_lossy(&text,
                      mask_copy(scratch->kept_secrets, bytes_of(*path ? path : "."), &arena));
    return arena_bytes(&scratch->result->arena, buffer_bytes(&text)).data;
}

void scratch_skip(Scratch *scratch, const char *path, const char *reason) {
    Result *result = scratch->result;
    if (result->skipped_files.count >= MAX_SKIPPED)
        return;
    SkippedFile skipped = {scratch_shown_path(scratch, path), reason};
    FOR_EACH (earlier, result->skipped_files) /* By both `collect` and the snapshot. */
        if (text_equal(earlier->path, skipped.path) && text_equal(earlier->reason, reason))
            return;
    *LIST_ADD(&result->arena, &result->skipped_files) = skipped;
}
