#include "common/store/image/layers.h"

#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <linux/openat2.h>
#include <poll.h>
#include <stdio.h>

#include "common/base/io.h"
#include "common/base/text.h"

enum {
    LINE_BYTES = sizeof(Sha256),
    MAX_FILES = 2000000,
    BLOCK_BYTES = 4096,
    MAX_LISTING_BYTES = 1 << 30
};

typedef struct LayerMaking {
    LayerStack *stack;
    const char *hex;
    LayerOpener *open;
    void *context;
    /* Or it has been unpacked already. */
    int dir_fd;
    const char *name;
    Unpacked unpacked;
} LayerMaking;

int layer_stack_open(LayerStack *stack, int images_fd, Error *error) {
    return shelf_open_at(images_fd, "layers", &stack->shelf, error);
}

void layer_stack_clear(LayerStack *stack) {
    shelf_free(TAKE(stack->shelf));
    buffer_clear(&stack->list);
}

/* The unpacker could have left a link or a pipe in a file's place. */
static int read_part(const LayerStack *stack, const char *hex, const char *name, Buffer *out) {
    AUTO(free) char *path = xasprintf("%.64s/%s", hex, name);
    AUTO(close)
    int fd =
        tree_open(shelf_dir_fd(stack->shelf), path, O_RDONLY | O_NONBLOCK, RESOLVE_NO_SYMLINKS);
    return fd < 0 ? -errno : fd_read_all(fd, MAX_LISTING_BYTES, out);
}

int layer_stack_try(LayerStack *stack, int archive_fd, int dir_fd, const char *name, Unpacked *out,
                    Error *error) {
    AUTO(close)
    int fd = mkdirat(dir_fd, name, 0700) < 0
                 ? -1
                 : tree_open(dir_fd, name, O_RDONLY, RESOLVE_NO_SYMLINKS);
    int code = fd < 0 || fchmod(fd, 0755) < 0 ? -errno : 0;
    AUTO(buffer_clear) Buffer below = {0};
    for (size_t at = 0; code == 0 && at < stack->list.size; at += LINE_BYTES)
        code = read_part(stack, stack->list.data + at, "listing", &below);
    if (code == 0 && below.size > 0)
        code = file_replace(fd, "below", 0644, buffer_bytes(&below));
    if ((errno = -code))
        return error_errno(error, "cannot prepare to unpack it");
    *out = (Unpacked){.size = stack->size};
    TreeSize limit = {(uint64_t)stack->settings->max_image_bytes, MAX_FILES};
    code = helper_unpack(stack->settings, archive_fd, fd, limit, stack->keeps_archives, out, error);
    if (code < 0)
        return code;
    unlinkat(fd, "below", 0);
    AUTO(free) char *size = xasprintf("%" PRIu64 " %" PRIu64, out->size.bytes, out->size.entries);
    errno = -file_replace(fd, "size", 0644, bytes_of(size));
    return errno ? error_errno(error, "cannot write in the images folder") : 0;
}

static int make_layer(void *context, int dir_fd, const char *name, uint64_t *bytes, Error *error) {
    LayerMaking *making = context;
    if (making->open) {
        AUTO(close) int fd = making->open(making->context, error);
        int code = fd < 0
                       ? fd
                       : layer_stack_try(making->stack, fd, dir_fd, name, &making->unpacked, error);
        if (code < 0)
            return code;
        if (!text_equal(making->unpacked.sha256.hex, making->hex))
            return error_set(error, -EBADMSG, "it does not match its digest");
    } else if (renameat(making->dir_fd, making->name, dir_fd, name) < 0) {
        return error_errno(error, "cannot write in the images folder");
    }
    TreeSize before = making->stack->size, after = making->unpacked.size;
    /* On average half a block goes unused for each file. */
    *bytes = after.bytes - before.bytes + (after.entries - before.entries) * (BLOCK_BYTES / 2);
    /* Written out before it has its name, so that a power cut cannot leave half a layer. */
    return syncfs(dir_fd) < 0 ? error_errno(error, "cannot write in the images folder") : 0;
}

static bool is_cancelled(void *context) {
    return poll(&(struct pollfd){((LayerMaking *)context)->stack->cancel_fd, POLLIN}, 1, 0) > 0;
}

static int add(LayerMaking *making, Error *error) {
    LayerStack *stack = making->stack;
    if (stack->list.size / LINE_BYTES == IMAGE_MAX_LAYERS)
        return error_set(error, -EFBIG, "an image may have %d layers", IMAGE_MAX_LAYERS);
    if (is_cancelled(making))
        return error_set(error, -ECANCELED, "cancelled");
    AUTO(free) char *chain = xasprintf("%s %s", stack->top.hex, making->hex);
    Sha256 key = sha256_of(bytes_of(chain));
    ShelfMaker maker = {make_layer, is_cancelled, making, .sweeps_itself = true};
    int code = shelf_obtain(stack->shelf, key.hex, &maker, error);
    if (code < 0)
        return code;
    AUTO(buffer_clear) Buffer size = {0};
    if ((errno = -read_part(stack, key.hex, "size", &size)))
        return error_errno(error, "cannot read the layer %s", key.hex);
    char *rest = (char *)buffer_bytes(&size).data;
    stack->size.bytes = strtoull(rest, &rest, 10);
    stack->size.entries = strtoull(rest, NULL, 10);
    if (stack->size.bytes > (uint64_t)stack->settings->max_image_bytes)
        return error_set(error, -EFBIG, "its files hold more than %" PRId64 " bytes",
                         stack->settings->max_image_bytes);
    stack->top = key;
    buffer_printf(&stack->list, "%s\n", key.hex);
    return 0;
}

int layer_stack_add(LayerStack *stack, const char *hex, LayerOpener *open, void *context,
                    Error *error) {
    return add(&(LayerMaking){stack, hex, open, context}, error);
}

int layer_stack_adopt(LayerStack *stack, int dir_fd, const char *name, const Unpacked *unpacked,
                      Error *error) {
    return add(&(LayerMaking){stack, unpacked->sha256.hex, .dir_fd = dir_fd, name, *unpacked},
               error);
}

int layer_stack_write(const LayerStack *stack, int image_fd, Error *error) {
    errno = -file_replace(image_fd, "layers", 0644, buffer_bytes(&stack->list));
    return errno ? error_errno(error, "cannot write in the images folder") : 0;
}

/* Returns false if it could not read them all. */
static bool find_used(int images_fd, json_t *used) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(close) int trees_fd = tree_open(images_fd, "sha256", O_PATH, RESOLVE_NO_SYMLINKS);
    Strings names = {0};
    int code = trees_fd < 0 ? -errno : tree_list(trees_fd, SIZE_MAX, &arena, &names);
    for (size_t i = 0; (code == 0 || code == -ENOENT || code == -ENOTDIR) && i < names.count; i++) {
        AUTO(buffer_clear) Buffer list = {0};
        code = file_read(trees_fd, arena_printf(&arena, "%s/layers", names.items[i]),
                         (size_t)IMAGE_MAX_LAYERS * LINE_BYTES, &list);
        for (size_t at = 0; at + LINE_BYTES <= list.size; at += LINE_BYTES)
            json_object_setn_new_nocheck(used, list.data + at, LINE_BYTES - 1, json_true());
    }
    return code == 0 || code == -ENOENT || code == -ENOTDIR;
}

uint64_t layers_sweep(int images_fd) {
    AUTO(shelf_free) Shelf *shelf = NULL;
    AUTO(arena_clear) Arena arena = {0};
    json_auto_t *used = json_object();
    if (shelf_open_at(images_fd, "layers", &shelf, NULL) < 0 || !find_used(images_fd, used))
        return 0;
    uint64_t bytes = 0;
    ShelfEntries entries = shelf_list(shelf, &arena);
    FOR_EACH (entry, entries)
        if (json_object_get(used, entry->hex) || !shelf_discard(shelf, entry->hex))
            bytes += entry->bytes;
    return bytes;
}
