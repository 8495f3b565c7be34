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
#include "common/store/image/layout.h"
#include "common/store/state.h"

static void read_env(Image *image, const json_t *config) {
    image->env = (Pairs){0};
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
}

static const char *text_in(Image *image, const json_t *config, const char *section,
                           const char *key) {
    const char *text = json_string_value(
        json_object_get(section ? json_object_get(config, section) : config, key));
    return text && *text ? arena_text(&image->arena, text) : NULL;
}

int image_read_config(Image *image, Bytes text, Error *error) {
    json_auto_t *config = json_loadb(text.data, text.size, 0, NULL);
    image->config = arena_bytes(&image->arena, text);
    read_env(image, config);
    image->workdir = text_in(image, config, "config", "WorkingDir");
    if (image->workdir && *image->workdir != '/')
        image->workdir = arena_printf(&image->arena, "/%s", image->workdir);
    image->scratch = text_in(image, config, "mayfly", "scratch");
    image->is_on_host = json_is_true(json_object_get(json_object_get(config, "mayfly"), "on_host"));
    image->layers = (Strings){0};
    bool is_valid = !image->scratch || digest_hex(image->scratch);
    size_t index = 0;
    const json_t *item = NULL;
    json_array_foreach (json_object_get(json_object_get(config, "rootfs"), "diff_ids"), index,
                        item) {
        const char *digest = json_string_value(item) ?: "";
        is_valid = is_valid && digest_hex(digest);
        if (is_valid)
            *LIST_ADD(&image->arena, &image->layers) = arena_text(&image->arena, digest);
    }
    image->is_host = image->is_on_host && image->layers.count == 0;
    if (!is_valid || (image->layers.count == 0 && !image->is_host))
        return error_set(error, -EBADMSG, "that blob is not an image's configuration");
    const char *architecture = text_in(image, config, NULL, "architecture");
    if (architecture && !text_equal(architecture, layout_architecture()))
        return error_set(error, -EBADMSG, "it is for %.50s, and this machine is %s", architecture,
                         layout_architecture());
    return 0;
}

int image_read_folder(Image *image, Error *error) {
    AUTO(buffer_clear) Buffer text = {0};
    if (file_read(image->hold_fd, "config.json", IMAGE_MAX_JSON_BYTES, &text) < 0 ||
        image_read_config(image, buffer_bytes(&text), NULL) < 0)
        return error_set(error, -EIO, "the image %s is damaged: remove it and import it again",
                         image->name);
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
    return image_read_folder(image, error);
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
    return error_set(
        error, -ENOENT,
        "there is no image \"%s\" here, only %.500s; `mayfly image import` or `push` adds one",
        name, known.data);
}

Image *image_new(const char *name) {
    Image *image = xcalloc(1, sizeof *image);
    image->hold_fd = -1;
    image->name = arena_text(&image->arena, name);
    return image;
}

int image_resolve(const char *state_dir, const char *name, Image **out, Error *error) {
    AUTO(image_free) Image *image = image_new(name);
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
    shelf_free(image->shelf);
    arena_clear(&image->arena);
    free(image);
}
