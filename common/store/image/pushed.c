#include "common/store/image/pushed.h"

#include <archive.h>
#include <fcntl.h>
#include <jansson.h>
#include <linux/openat2.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/store/image/catalog.h"
#include "common/store/image/layers.h"
#include "common/store/image/layout.h"
#include "common/store/state.h"

enum { BLOCK_BYTES = 256 * 1024, MAX_CACHED_IMAGES = 4096 };

DEFINE_AUTO(struct archive, archive_read_free)

static int expand(int from_fd, int to_fd, Error *error) {
    AUTO(archive_read_free) struct archive *reader = archive_read_new();
    struct archive_entry *entry = NULL;
    archive_read_support_filter_zstd(reader);
    archive_read_support_format_raw(reader);
    archive_read_support_format_empty(reader);
    int status = archive_read_open_fd(reader, from_fd, BLOCK_BYTES)
                     ?: archive_read_next_header(reader, &entry)
                            ?: archive_read_data_into_fd(reader, to_fd);
    return status < 0
               ? error_set(error, -EIO, "cannot expand a layer: %s", archive_error_string(reader))
               : 0;
}

static int push_layer(BlobStore *store, const Image *image, size_t index, const char *spare_folder,
                      Error *error) {
    const char *digest = image->layers.items[index];
    int code = blob_store_refresh(store, digest_hex(digest), error);
    if (code != -ENOENT)
        return code;
    AUTO(buffer_clear) Buffer list = {0};
    size_t at = index * sizeof(Sha256);
    file_read(image->hold_fd, "layers", IMAGE_MAX_JSON_BYTES, &list);
    AUTO(free)
    char *path = xasprintf("../../layers/%.64s/archive", at < list.size ? list.data + at : "-");
    AUTO(close)
    int fd = tree_open(image->hold_fd, path, O_RDONLY | O_NONBLOCK, RESOLVE_NO_SYMLINKS);
    if (fd < 0)
        return error_set(
            error, -ENOENT,
            "this machine did not keep the layers of the image %s: import it again, and push it",
            image->name);
    AUTO(close) int plain_fd = open(spare_folder, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    if (plain_fd < 0)
        return error_errno(error, "cannot write in %s", spare_folder);
    Blob blob;
    code = expand(fd, plain_fd, error) ?: blob_store_put_file(store, plain_fd, &blob, error);
    if (code == 0 && !text_equal(blob.digest, digest))
        return error_set(error, -EIO, "the image %s is damaged: remove it and import it again",
                         image->name);
    return code;
}

static int push_layers(BlobStore *store, const Image *image, const char *spare_folder,
                       Error *error) {
    int code = 0;
    for (size_t i = 0; code == 0 && i < image->layers.count; i++)
        code = push_layer(store, image, i, spare_folder, error);
    return code;
}

/* The configuration goes last, so that no worker finds half an image. */
int image_push(BlobStore *store, const Image *image, const char *spare_folder, Error *error) {
    return push_layers(store, image, spare_folder, error)
               ?: blob_store_put(store, image->config, &(Blob){0}, error);
}

int image_derive(BlobStore *store, const Image *base, const char *layer, const char *scratch,
                 const char *spare_folder, Blob *out, Error *error) {
    if (layer && base->layers.count >= IMAGE_MAX_LAYERS)
        return error_set(error, -EFBIG, "an image may have %d layers, and each save adds one",
                         IMAGE_MAX_LAYERS);
    json_auto_t *old =
        base->config.data ? json_loadb(base->config.data, base->config.size, 0, NULL) : NULL;
    json_t *layers = json_array();
    FOR_EACH (digest, base->layers)
        json_array_append_new(layers, json_string(*digest));
    if (layer)
        json_array_append_new(layers, json_string(layer));
    json_auto_t *config =
        json_pack("{s:s, s:s, s:O*, s:{s:s, s:o}, s:{s:b, s:s*}}", "architecture",
                  layout_architecture(), "os", "linux", "config", json_object_get(old, "config"),
                  "rootfs", "type", "layers", "diff_ids", layers, "mayfly", "on_host",
                  base->is_host || base->is_on_host, "scratch", scratch);
    AUTO(free) char *text = json_dumps(config, JSON_COMPACT);
    return push_layers(store, base, spare_folder, error)
               ?: blob_store_put(store, bytes_of(text), out, error);
}

typedef struct ImageFetch {
    const Settings *settings;
    BlobHold *hold;
    Image *image;
    LayerStack stack;
    int images_fd;
    const char *layer; /* The one at hand. */
    bool was_missing;
} ImageFetch;

static int open_layer(void *context, Error *error) {
    const ImageFetch *fetch = context;
    AUTO(close) int fd = openat(fetch->images_fd, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(error, "cannot write in the image cache");
    /* Each file also has a header. */
    uint64_t max_bytes = 2 * (uint64_t)fetch->settings->max_image_bytes;
    int code = blob_store_get(blob_hold_store(fetch->hold), fetch->layer, max_bytes, fd, error);
    lseek(fd, 0, SEEK_SET);
    return code < 0 ? code : fd_take(&fd);
}

static int fetch_config(BlobStore *store, Image *image, Error *error) {
    AUTO(close) int fd = memfd_create("config", MFD_CLOEXEC);
    AUTO(buffer_clear) Buffer text = {0};
    int code = blob_store_get(store, image->digest, IMAGE_MAX_JSON_BYTES, fd, error);
    if (code == -EFBIG)
        return error_set(error, code, "that blob is not an image's configuration");
    if (code < 0)
        return code;
    lseek(fd, 0, SEEK_SET);
    fd_read_all(fd, IMAGE_MAX_JSON_BYTES, &text);
    return image_read_config(image, buffer_bytes(&text), error);
}

static void keep_blobs(BlobHold *hold, const Image *image) {
    blob_hold_keep(hold, digest_hex(image->digest), true);
    FOR_EACH (layer, image->layers)
        blob_hold_keep(hold, digest_hex(*layer), true);
    if (image->scratch)
        blob_hold_keep(hold, digest_hex(image->scratch), true);
}

static int make_image(void *context, int dir_fd, const char *name, UNUSED uint64_t *bytes,
                      Error *error) {
    ImageFetch *fetch = context;
    Image *image = fetch->image;
    fetch->was_missing = true;
    int code = fetch_config(blob_hold_store(fetch->hold), image, error)
                   ?: layer_stack_open(&fetch->stack, fetch->images_fd, error);
    if (code == 0) /* Or gc could take the last layers while the first are unpacked. */
        keep_blobs(fetch->hold, image);
    for (size_t i = 0; code == 0 && i < image->layers.count; i++) {
        fetch->layer = image->layers.items[i];
        code = layer_stack_add(&fetch->stack, digest_hex(fetch->layer), open_layer, fetch, error);
        if (code < 0)
            return error_wrap(error, code == -ENOENT ? -EBADMSG : code, "layer %zu", i + 1);
    }
    if (code < 0)
        return code;
    AUTO(close)
    int fd = mkdirat(dir_fd, name, 0755) < 0 ? -1 : openat(dir_fd, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || (errno = -file_replace(fd, "config.json", 0644, image->config)) ||
        (image->is_on_host && (errno = -file_replace(fd, "on-host", 0644, bytes_of("")))))
        return error_errno(error, "cannot write in the image cache");
    return layer_stack_write(&fetch->stack, fd, error);
}

static bool is_cancelled(void *context) {
    return poll(&(struct pollfd){((ImageFetch *)context)->stack.cancel_fd, POLLIN}, 1, 0) > 0;
}

/* Images go in the order of their last use, and each layer with the last image that has it. */
static void make_room(int images_fd, uint64_t max_bytes) {
    AUTO(shelf_free) Shelf *shelf = NULL;
    AUTO(arena_clear) Arena arena = {0};
    if (shelf_open_at(images_fd, "sha256", &shelf, NULL) < 0)
        return;
    ShelfEntries images = shelf_list(shelf, &arena);
    size_t count = images.count;
    uint64_t bytes = layers_sweep(images_fd);
    FOR_EACH (image, images)
        if ((bytes > max_bytes || count > MAX_CACHED_IMAGES) && shelf_discard(shelf, image->hex)) {
            bytes = layers_sweep(images_fd);
            count--;
        }
}

static int fetch_image(const Settings *settings, BlobHold *hold, Image *image, int cancel_fd,
                       Error *error) {
    AUTO(close) int images_fd = state_open_cache(settings->state_dir, STATE_IMAGES, error);
    if (images_fd < 0 || shelf_open_at(images_fd, "sha256", &image->shelf, error) < 0)
        return -EIO;
    ImageFetch fetch = {settings, hold, image, {settings, .cancel_fd = cancel_fd}, images_fd};
    ShelfMaker maker = {make_image, is_cancelled, &fetch, .sweeps_itself = true};
    const char *hex = digest_hex(image->digest);
    int code = shelf_obtain(image->shelf, hex, &maker, error);
    if (fetch.was_missing) {
        flock(images_fd, LOCK_EX);
        layer_stack_clear(&fetch.stack);
        if (fetch.stack.top.hex[0])
            make_room(images_fd, (uint64_t)settings->image_cache_bytes);
        flock(images_fd, LOCK_UN); /* A helper that is being forked may share the descriptor. */
    }
    if (code < 0)
        return code;
    image->hold_fd = openat(shelf_dir_fd(image->shelf), hex, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return image_read_folder(image, error);
}

static int find_digest(BlobStore *store, Image *image, Error *error) {
    image->digest = image->name;
    if (digest_hex(image->name))
        return 0;
    Blob blob;
    int code = image_check_name(image->name, NULL) < 0
                   ? -ENOENT
                   : blob_store_find_name(store, image->name, &blob, error);
    image->digest = code < 0 ? NULL : arena_text(&image->arena, blob.digest);
    return code;
}

int image_obtain(const Settings *settings, BlobHold *hold, const char *name, int cancel_fd,
                 Image **out, Error *error) {
    int code = image_resolve(settings->state_dir, name, out, error);
    if (code != -ENOENT)
        return code;
    BlobStore *store = blob_hold_store(hold);
    AUTO(image_free) Image *image = image_new(name);
    Error cause;
    code = find_digest(store, image, &cause);
    if (code == 0) {
        /* A name that was pushed may stand for an image that is here under another. */
        if (image_resolve(settings->state_dir, image->digest, out, NULL) == 0) {
            keep_blobs(hold, *out);
            return 0;
        }
        blob_hold_keep(hold, digest_hex(image->digest), false);
        code = fetch_image(settings, hold, image, cancel_fd, &cause);
    }
    if (code == -ENOENT)
        return code;
    if (code < 0)
        return error_set(error, code, "cannot fetch the image %s: %s", name, cause.text);
    keep_blobs(hold, image);
    *out = TAKE(image);
    return 0;
}

bool image_is_available(const Settings *settings, BlobStore *store, const char *name) {
    AUTO(image_free) Image *here = NULL;
    AUTO(image_free) Image *image = image_new(name);
    return image_resolve(settings->state_dir, name, &here, NULL) == 0 ||
           (find_digest(store, image, NULL) == 0 && fetch_config(store, image, NULL) == 0);
}
