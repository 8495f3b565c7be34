#include "common/store/image/image.h"

#include <fcntl.h>
#include <jansson.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/store/image/catalog.h"
#include "common/store/image/host.h"
#include "common/store/state.h"

static int read_env(Image *image, Error *error) {
    AUTO(buffer_clear) Buffer text = {0};
    json_auto_t *config = file_read(image->hold_fd, "config.json", IMAGE_MAX_JSON_BYTES, &text) < 0
                              ? NULL
                              : json_loads(text.data ?: "", 0, NULL);
    if (!config)
        return error_set(error, -EIO, "the image %s is damaged: remove it and import it again",
                         image->name);
    size_t index = 0;
    const json_t *item = NULL;
    json_array_foreach (json_object_get(json_object_get(config, "config"), "Env"), index, item) {
        const char *setting = json_string_value(item);
        const char *equals = setting ? strchr(setting, '=') : NULL;
        if (equals && equals != setting)
            *LIST_ADD(&image->arena, &image->env) = (Pair){
                arena_bytes(&image->arena, (Bytes){setting, (size_t)(equals - setting)}).data,
                arena_text(&image->arena, equals + 1)};
    }
    return 0;
}

static int hold_files(Image *image, const char *state_dir, Error *error) {
    AUTO(free)
    char *path = xasprintf("%s/" STATE_IMAGES "/sha256/%s", state_dir, digest_hex(image->digest));
    AUTO(close) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat held, named;
    /* Only a sweep takes the lock for itself. */
    if (fd < 0 || flock(fd, LOCK_SH | LOCK_NB) < 0 || fstat(fd, &held) < 0 ||
        stat(path, &named) < 0)
        return errno == EWOULDBLOCK ? -ENOENT : error_errno(error, "cannot open %s", path);
    if (held.st_ino != named.st_ino) /* It was swept before the lock took hold. */
        return -ENOENT;
    image->hold_fd = fd_take(&fd);
    return read_env(image, error);
}

static int find_imported(Image *image, const char *state_dir, Error *error) {
    ImageRecord record = {.digest = image->name};
    int code = digest_hex(image->name)
                   ? 0
                   : catalog_find(state_dir, image->name, &image->arena, &record, error);
    image->digest = record.digest;
    return code < 0 ? code : hold_files(image, state_dir, error);
}

static int unknown(const char *state_dir, const char *name, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(buffer_clear) Buffer known = {0};
    ImageRecords records = {0};
    catalog_list(state_dir, &arena, &records, NULL);
    buffer_printf(&known, IMAGE_HOST);
    FOR_EACH (record, records)
        buffer_printf(&known, ", %s", record->name);
    return error_set(error, -ENOENT,
                     "there is no image \"%s\" here, only %.500s; `mayfly image import` adds one",
                     name, known.data);
}

int image_resolve(const char *state_dir, const char *name, Image **out, Error *error) {
    AUTO(image_free) Image *image = xcalloc(1, sizeof *image);
    image->hold_fd = -1;
    image->name = arena_text(&image->arena, name);
    if (text_equal(name, IMAGE_HOST) || digest_hex(name)) {
        image->digest = arena_printf(&image->arena, DIGEST_PREFIX "%s", host_sha256("").hex);
        image->is_host = text_equal(name, IMAGE_HOST) || text_equal(name, image->digest);
    }
    int code = image->is_host ? 0 : find_imported(image, state_dir, error);
    if (code == -ENOENT) /* An import may just have moved the name to another image. */
        code = find_imported(image, state_dir, error);
    if (code < 0)
        return code == -ENOENT ? unknown(state_dir, name, error) : code;
    *out = TAKE(image);
    return 0;
}

void image_free(Image *image) {
    if (!image)
        return;
    fd_close(&image->hold_fd);
    arena_clear(&image->arena);
    free(image);
}
