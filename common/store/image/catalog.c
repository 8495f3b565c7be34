#include "common/store/image/catalog.h"

#include <ctype.h>
#include <fcntl.h>
#include <jansson.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/store/image/layers.h"
#include "common/store/state.h"
#include "common/store/tree.h"

enum { MAX_NAME_BYTES = 128, MAX_IMAGES = 10000 };

int image_check_name(const char *name, Error *error) {
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) ||
           (length > 0 && name[length] && strchr("._-:/", name[length])))
        length++;
    if (length == 0 || length > MAX_NAME_BYTES || name[length] ||
        text_starts_with(name, DIGEST_PREFIX))
        return error_set(error, -EINVAL,
                         "\"%.200s\" cannot name an image: use up to %d letters, digits and "
                         "\"._-:/\", as in python:3.11",
                         name, MAX_NAME_BYTES);
    return 0;
}

/* A name's file has "+" for each "/". */
static char *swapped(const char *text, char from, char to) {
    char *copy = xstrdup(text);
    for (char *found = copy; (found = strchr(found, from));)
        *found = to;
    return copy;
}

int catalog_find(const char *state_dir, const char *name, Arena *arena, ImageRecord *out,
                 Error *error) {
    AUTO(free) char *file = swapped(name, '/', '+');
    AUTO(free) char *path = xasprintf("%s/" STATE_IMAGES "/names/%s", state_dir, file);
    AUTO(buffer_clear) Buffer text = {0};
    int code = image_check_name(name, NULL) < 0
                   ? -ENOENT
                   : file_read(AT_FDCWD, path, IMAGE_MAX_JSON_BYTES, &text);
    if (code < 0)
        return error_set(error, code, "cannot read %s: %s", path, strerror(-code));

    json_auto_t *json = json_loads(text.data ?: "", 0, NULL);
    const char *digest = NULL, *source = NULL;
    json_int_t version = 0, size = 0, imported = 0;
    if (json_unpack(json, "{s:I, s:s, s:s, s:I, s:I}", "version", &version, "digest", &digest,
                    "source", &source, "size_bytes", &size, "imported_ms", &imported) < 0 ||
        version != IMAGE_FORMAT_VERSION || !digest_hex(digest))
        return error_set(error, -EIO, "%s is damaged or from a later release: import %s again",
                         path, name);
    *out = (ImageRecord){arena_text(arena, name), arena_text(arena, digest),
                         arena_text(arena, source), size, imported};
    return 0;
}

int catalog_list(const char *state_dir, Arena *arena, ImageRecords *out, Error *error) {
    AUTO(free) char *path = xasprintf("%s/" STATE_IMAGES "/names", state_dir);
    AUTO(close) int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    Strings files = {0};
    int code = fd < 0 ? -errno : tree_list(fd, MAX_IMAGES, arena, &files);
    if (code < 0 && code != -ENOENT)
        return error_set(error, code, "cannot list %s: %s", path, strerror(-code));
    ImageRecords records = {0};
    FOR_EACH (file, files) {
        AUTO(free) char *name = swapped(*file, '+', '/');
        ImageRecord record;
        code = catalog_find(state_dir, name, arena, &record, error);
        if (code == 0)
            *LIST_ADD(arena, &records) = record;
        else if (code != -ENOENT)
            return code;
    }
    *out = records;
    return 0;
}

/* Returns a descriptor, or -1. */
static int open_part(int images_fd, const char *name) {
    bool is_new = mkdirat(images_fd, name, 0755) == 0;
    int fd = tree_open(images_fd, name, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    if (fd >= 0 && is_new)
        fchmod(fd, 0755);
    return fd;
}

int catalog_lock(const char *state_dir, Error *error) {
    AUTO(close) int fd = state_open_images(state_dir, error);
    if (fd >= 0 && faccessat(fd, ".", W_OK, AT_EACCESS) < 0)
        return error_errno(error, "cannot change %s/" STATE_IMAGES " (try sudo)", state_dir);
    if (fd >= 0 && flock(fd, LOCK_EX) < 0)
        return error_errno(error, "cannot lock %s/" STATE_IMAGES, state_dir);
    return fd_take(&fd);
}

/* Version 0.1.0 stored the same image with its layers merged in `rootfs`, and without owners. */
static int replace_merged(int images_fd, const char *staged, int trees_fd, const char *hex,
                          Error *error) {
    AUTO(close) int fd = tree_open(trees_fd, hex, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    if (faccessat(fd, "rootfs", F_OK, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return error_set(error, -EBUSY,
                         "a job is using the copy of this image that an earlier release stored: "
                         "import it when none is");
    return renameat2(images_fd, staged, trees_fd, hex, RENAME_EXCHANGE) < 0
               ? error_errno(error, "cannot install the image")
               : 0;
}

int catalog_add(int images_fd, const char *staged, const ImageRecord *record, Error *error) {
    AUTO(close) int trees_fd = open_part(images_fd, "sha256");
    AUTO(close) int names_fd = open_part(images_fd, "names");
    /* Written out before it has its name, so that a power cut cannot leave half an image. */
    const char *hex = digest_hex(record->digest);
    if (trees_fd < 0 || names_fd < 0 || syncfs(images_fd) < 0 ||
        (renameat(images_fd, staged, trees_fd, hex) < 0 && errno != ENOTEMPTY && errno != EEXIST))
        return error_errno(error, "cannot install the image");
    int code = replace_merged(images_fd, staged, trees_fd, hex, error);
    if (code < 0)
        return code;

    AUTO(buffer_clear) Buffer source = {0};
    utf8_append_lossy(&source, bytes_of(record->source));
    json_auto_t *json =
        json_pack("{s:i, s:s, s:s, s:I, s:I}", "version", IMAGE_FORMAT_VERSION, "digest",
                  record->digest, "source", buffer_bytes(&source).data, "size_bytes",
                  (json_int_t)record->size_bytes, "imported_ms", (json_int_t)record->imported_ms);
    AUTO(free) char *text = json_dumps(json, 0);
    AUTO(free) char *file = swapped(record->name, '/', '+');
    code = file_replace(names_fd, file, 0644, bytes_of(text));
    return code < 0 ? error_set(error, code, "cannot name the image: %s", strerror(-code)) : 0;
}

int catalog_remove(int images_fd, const char *name, Error *error) {
    AUTO(close) int names_fd = open_part(images_fd, "names");
    AUTO(free) char *file = swapped(name, '/', '+');
    if (names_fd >= 0 && unlinkat(names_fd, file, 0) == 0)
        return 0;
    if (errno == ENOENT)
        return error_set(error, -ENOENT, "there is no image \"%s\"; see `mayfly image ls`", name);
    return error_errno(error, "cannot remove %s", name);
}

static bool is_named(ImageRecords records, const char *hex) {
    FOR_EACH (record, records)
        if (text_equal(digest_hex(record->digest), hex))
            return true;
    return false;
}

void catalog_sweep(int images_fd, const char *state_dir) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(close) int trees_fd = open_part(images_fd, "sha256");
    ImageRecords records = {0};
    Strings trees = {0};
    if (catalog_list(state_dir, &arena, &records, NULL) < 0 ||
        tree_list(trees_fd, MAX_IMAGES, &arena, &trees) < 0)
        return;
    FOR_EACH (hex, trees) {
        if (is_named(records, *hex))
            continue;
        /* Each job that uses an image shares a lock on its folder. */
        AUTO(close) int fd = tree_open(trees_fd, *hex, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
        if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && tree_remove(images_fd, "trash") == 0)
            renameat(trees_fd, *hex, images_fd, "trash");
    }
    tree_remove(images_fd, "trash");
    layers_sweep(images_fd);
}
