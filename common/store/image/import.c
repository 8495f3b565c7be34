#include "common/store/image/import.h"

#include <fcntl.h>
#include <jansson.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "common/store/image/image.h"
#include "common/store/image/layers.h"
#include "common/store/image/layout.h"
#include "common/store/image/logins.h"
#include "common/store/image/source.h"

enum { MAX_FILES = 2000000 };

#define STAGING "staging"
#define STAGED_IMAGE "image"

typedef struct Import {
    const Settings *settings;
    const ImageRequest *request;
    Arena *arena;
    TreeSize limit;
    int staging_fd;
    int image_fd; /* Gets config.json and the list of layers. */
    LayerStack stack;
    Bytes config;
    Error *error;
} Import;

static int make_folder(int dir_fd, const char *name, mode_t mode, Error *error) {
    AUTO(close)
    int fd = mkdirat(dir_fd, name, mode) < 0
                 ? -1
                 : tree_open(dir_fd, name, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    if (fd < 0 || fchmod(fd, mode) < 0)
        return error_errno(error, "cannot write in the images folder");
    return fd_take(&fd);
}

typedef struct LayoutFile {
    int dir_fd;
    const char *path;
} LayoutFile;

static int open_layer(void *context, Error *error) {
    const LayoutFile *file = context;
    return layout_open_file(file->dir_fd, file->path, error);
}

static int take_layout(Import *import, int dir_fd, const char *tag) {
    Layout layout;
    int code = layout_read(dir_fd, tag, import->arena, &layout, import->error);
    if (code < 0)
        return code;
    for (size_t i = 0; i < layout.layers.count; i++) {
        const LayoutLayer *layer = &layout.layers.items[i];
        code = layer_stack_add(&import->stack, layer->hex, open_layer,
                               &(LayoutFile){dir_fd, layer->path}, import->error);
        if (code < 0)
            return error_wrap(import->error, code, "layer %zu", i + 1);
    }
    import->config = layout.config;
    return 0;
}

/* Catches the two usual slips in making a root archive. */
static int check_root(const Import *import, int dir_fd) {
    Strings names = {0};
    if (tree_list(dir_fd, 1, import->arena, &names) < 0)
        return 0;
    if (names.count == 0)
        return error_set(import->error, -EBADMSG, "it is empty");
    const char *only = names.items[0];
    AUTO(close)
    int fd = tree_open(dir_fd, arena_printf(import->arena, "%s/bin", only), O_PATH | O_NOFOLLOW,
                       RESOLVE_NO_SYMLINKS);
    if (fd >= 0 && !text_equal(only, "usr"))
        return error_set(import->error, -EBADMSG,
                         "all of it is under %s/: import that folder, or use `tar -C %s -c .`",
                         only, only);
    return 0;
}

/* Only once it is unpacked does an archive show whether it holds a layout or is a root. */
static int take_archive(Import *import, int archive_fd, const char *tag, bool is_folder) {
    Unpacked unpacked;
    int code = layer_stack_try(&import->stack, archive_fd, import->staging_fd, "unpacked",
                               &unpacked, import->error);
    if (code < 0)
        return code;
    AUTO(close)
    int dir_fd =
        tree_open(import->staging_fd, "unpacked/tree", O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    if (layout_is_at(dir_fd))
        return take_layout(import, dir_fd, tag);
    if (tag)
        return error_set(import->error, -EINVAL, "it is a root file system, which has no tags");
    code = check_root(import, dir_fd);
    if (code == 0 && is_folder && unpacked.programs == 0)
        code = error_set(import->error, -EBADMSG,
                         "nothing in it can run: an image needs its own programs, such as bin/sh; "
                         "to give a job a folder, use --file");
    if (code < 0 || (code = layer_stack_adopt(&import->stack, import->staging_fd, "unpacked",
                                              &unpacked, import->error)) < 0)
        return code;
    import->config = bytes_of(arena_printf(
        import->arena,
        "{\"architecture\":\"%s\",\"os\":\"linux\",\"rootfs\":{\"type\":\"layers\",\"diff_ids\":["
        "\"" DIGEST_PREFIX "%s\"]}}",
        layout_architecture(), unpacked.sha256.hex));
    return 0;
}

static int take_root_folder(Import *import, int dir_fd, const char *tag) {
    AUTO(close)
    int fd = openat(import->staging_fd, "root.tar", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(import->error, "cannot write in the images folder");
    int code = tree_pack(dir_fd, fd, &(TreeRules){.limit = import->limit, .is_rootfs = true},
                         import->error);
    lseek(fd, 0, SEEK_SET);
    return code < 0 ? code : take_archive(import, fd, tag, true);
}

static int take_path(Import *import, const ImageSource *source) {
    AUTO(close)
    int fd = text_equal(source->path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                           : open(source->path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(import->error, "cannot read it");
    if (!S_ISDIR(status.st_mode))
        return take_archive(import, fd, source->tag, false);
    return layout_is_at(fd) ? take_layout(import, fd, source->tag)
                            : take_root_folder(import, fd, source->tag);
}

static int take_reference(Import *import, const char *reference) {
    AUTO(close) int home_fd = make_folder(import->staging_fd, "download", 0700, import->error);
    int code = home_fd < 0 ? home_fd : logins_copy(home_fd, reference, import->error);
    if (code == 0)
        code =
            helper_pull(import->settings, reference, home_fd, import->limit.bytes, import->error);
    if (code < 0)
        return code;
    AUTO(close)
    int fd = tree_open(home_fd, PULLED_FOLDER, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    return fd < 0 ? error_errno(import->error, "skopeo left no image")
                  : take_layout(import, fd, NULL);
}

static int add_env(Import *import) {
    json_auto_t *config = json_loadb(import->config.data, import->config.size, 0, NULL);
    if (!json_is_object(json_object_get(config, "config")))
        json_object_set_new(config, "config", json_object());
    json_t *section = json_object_get(config, "config");
    if (!json_is_array(json_object_get(section, "Env")))
        json_object_set_new(section, "Env", json_array());
    FOR_EACH (setting, import->request->env)
        if (json_array_append_new(json_object_get(section, "Env"), json_string(*setting)) < 0)
            return error_set(import->error, -EINVAL, "a variable is not UTF-8");
    AUTO(free) char *text = json_dumps(config, JSON_COMPACT);
    import->config = arena_bytes(import->arena, bytes_of(text));
    return 0;
}

static int stage(Import *import, const ImageSource *source, int images_fd) {
    AUTO(close) int staging_fd = make_folder(images_fd, STAGING, 0700, import->error);
    if (staging_fd < 0)
        return staging_fd;
    AUTO(close) int image_fd = make_folder(staging_fd, STAGED_IMAGE, 0755, import->error);
    if (image_fd < 0)
        return image_fd;
    import->staging_fd = staging_fd;
    import->image_fd = image_fd;
    int code =
        source->reference ? take_reference(import, source->reference) : take_path(import, source);
    if (code == 0 && import->request->env.count > 0)
        code = add_env(import);
    if (code < 0 || (code = layer_stack_write(&import->stack, image_fd, import->error)) < 0)
        return code;
    errno = -file_replace(image_fd, "config.json", 0644, import->config);
    return errno ? error_errno(import->error, "cannot write in the images folder") : 0;
}

static int install(Import *import, int images_fd, ImageRecord *out) {
    const ImageRequest *request = import->request;
    ImageSource source;
    int code = image_source_parse(request->source, import->arena, &source, import->error);
    if (code == 0)
        code = stage(import, &source, images_fd);
    if (code < 0)
        return error_wrap(import->error, code, "cannot import %s", request->source);
    *out = (ImageRecord){
        request->name,
        arena_printf(import->arena, DIGEST_PREFIX "%s", sha256_of(import->config).hex),
        request->source, (int64_t)import->stack.size.bytes, clock_epoch_ms()};
    return catalog_add(images_fd, STAGING "/" STAGED_IMAGE, out, import->error);
}

static int check_new_name(const char *name, Error *error) {
    if (text_equal(name, IMAGE_HOST))
        return error_set(error, -EINVAL, "the name \"host\" is built in: choose another");
    return image_check_name(name, error);
}

static bool is_kept(const Settings *settings, const ImageRequest *request, Arena *arena,
                    ImageRecord *out) {
    return request->keep_existing &&
           catalog_find(settings->state_dir, request->name, arena, out, NULL) == 0 &&
           text_equal(out->source, request->source);
}

int image_import(const Settings *settings, const ImageRequest *request, Arena *arena,
                 ImageRecord *out, Error *error) {
    int code = check_new_name(request->name, error);
    if (code < 0 || is_kept(settings, request, arena, out))
        return code;
    AUTO(close) int images_fd = catalog_lock(settings->state_dir, error);
    if (images_fd < 0)
        return images_fd;
    if (is_kept(settings, request, arena, out)) /* Another worker got there first. */
        return 0;
    Import import = {settings,
                     request,
                     arena,
                     {(uint64_t)settings->max_image_bytes, MAX_FILES},
                     .stack = {settings, .keeps_archives = true, .cancel_fd = -1},
                     .error = error};
    tree_remove(images_fd, STAGING); /* What an interrupted import left. */
    code = layer_stack_open(&import.stack, images_fd, error) ?: install(&import, images_fd, out);
    layer_stack_clear(&import.stack);
    tree_remove(images_fd, STAGING);
    catalog_sweep(images_fd, settings->state_dir);
    return code;
}

static int parse_listed(const char *item, Arena *arena, ImageRequest *out, Error *error) {
    size_t length = strcspn(item, "=");
    *out = (ImageRequest){.name = arena_bytes(arena, (Bytes){item, length}).data,
                          .source = item + length + (item[length] == '='),

                          .keep_existing = true};
    if (!out->source[0])
        return error_set(error, -EINVAL, "images: write NAME=SOURCE, not \"%s\"", item);
    return check_new_name(out->name, error) < 0 ? error_wrap(error, -EINVAL, "images") : 0;
}

int images_check_listed(const Settings *settings, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    int code = 0;
    for (size_t i = 0; code == 0 && i < settings->images.count; i++)
        code = parse_listed(settings->images.items[i], &arena, &(ImageRequest){0}, error);
    return code;
}

int images_import_listed(const Settings *settings, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    int code = images_check_listed(settings, error);
    for (size_t i = 0; code == 0 && i < settings->images.count; i++) {
        ImageRequest request;
        ImageRecord record;
        parse_listed(settings->images.items[i], &arena, &request, NULL);
        log_info("preparing the image %s from %s", request.name, request.source);
        code = image_import(settings, &request, &arena, &record, error);
        if (code == 0)
            log_info("the image %s is %s", record.name, record.digest);
    }
    return code;
}
