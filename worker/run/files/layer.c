#include "worker/run/files/layer.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <poll.h>
#include <sys/stat.h>

#include "common/store/shelf.h"

enum { MAX_LAYER_FILES = 1000000, BLOCK_BYTES = 4096 };

struct Layer {
    Sha256 key;
    Shelf *shelf;
    bool is_single_use;
};

typedef struct Making {
    const LayerRecipe *recipe;
    uint64_t max_bytes;
    int build_code;
} Making;

static int make_folder(int dir_fd, const char *name) {
    if (mkdirat(dir_fd, name, 0700) < 0 || fchmodat(dir_fd, name, 0755, 0) < 0)
        return -1;
    return tree_open(dir_fd, name, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
}

/* Goes through an archive, so that the one careful reader and the one careful writer do it. */
int layer_copy(const Jail *jail, const char *folder, int dir_fd, const char *name, TreeSize limit,
               uint64_t *bytes, Error *error) {
    AUTO(close)
    int from_fd = tree_open(jail_scratch_fd(jail), folder, O_PATH | O_DIRECTORY,
                            RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    if (from_fd < 0)
        return error_errno(error, "the build left no folder %s", folder);
    AUTO(close) int tar_fd = openat(dir_fd, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    AUTO(close) int to_fd = tar_fd < 0 ? -1 : make_folder(dir_fd, name);
    if (to_fd < 0)
        return error_errno(error, "cannot write in the cache");
    TreeRules rules = {.limit = limit};
    TreeSize size = {0};
    int code = tree_pack(from_fd, tar_fd, &rules, error);
    if (code < 0)
        return code;
    lseek(tar_fd, 0, SEEK_SET);
    code = tree_unpack(tar_fd, to_fd, &rules, &size, error);
    if (code == 0 && fchmod(to_fd, 0755) < 0)
        return error_errno(error, "cannot write in the cache");
    /* On average half a block goes unused for each file. */
    *bytes += size.bytes + size.entries * (BLOCK_BYTES / 2);
    return code;
}

static int make_layer(void *context, int dir_fd, const char *name, uint64_t *bytes, Error *error) {
    Making *making = context;
    const LayerRecipe *recipe = making->recipe;
    AUTO(jail_close) Jail *jail = NULL;
    making->build_code = recipe->build(recipe->context, &jail, error);
    if (making->build_code < 0)
        return making->build_code;
    TreeSize limit = {making->max_bytes, MAX_LAYER_FILES};
    int code = jail ? layer_copy(jail, recipe->folder, dir_fd, name, limit, bytes, error) : 0;
    if (!jail || (code == -EFBIG && recipe->is_empty_if_too_large)) {
        tree_remove(dir_fd, name);
        AUTO(close) int fd = make_folder(dir_fd, name);
        *bytes = 0;
        return fd < 0 ? error_errno(error, "cannot write in the cache") : 0;
    }
    if (code == 0 && syncfs(dir_fd) < 0)
        code = error_errno(error, "cannot write in the cache");
    return code < 0 ? error_wrap(error, code, "cannot keep what was installed") : 0;
}

static bool is_cancelled(void *context) {
    const LayerRecipe *recipe = ((Making *)context)->recipe;
    return recipe->never_waits || poll(&(struct pollfd){recipe->cancel_fd, POLLIN}, 1, 0) > 0;
}

int layer_obtain(const Settings *settings, const LayerRecipe *recipe, Layer **out, Error *error) {
    AUTO(layer_free) Layer *layer = xcalloc(1, sizeof *layer);
    layer->is_single_use = recipe->is_single_use;
    layer->key = recipe->is_single_use ? sha256_of(bytes_of(random_id().hex)) : recipe->key;
    Making making = {recipe, (uint64_t)settings->package_cache_bytes};
    if (shelf_open(settings->state_dir, "layers", making.max_bytes, &layer->shelf, error) < 0)
        return -EIO;
    ShelfMaker maker = {make_layer, is_cancelled, &making};
    int code = shelf_obtain(layer->shelf, layer->key.hex, &maker, error);
    if (code < 0)
        return making.build_code < 0 || code == -ECANCELED || code == -EFBIG ? code : -EIO;
    *out = TAKE(layer);
    return 0;
}

const char *layer_hex(const Layer *layer) {
    return layer->key.hex;
}

void layer_free(Layer *layer) {
    if (!layer)
        return;
    if (layer->shelf && layer->is_single_use)
        shelf_discard(layer->shelf, layer->key.hex);
    shelf_free(layer->shelf);
    free(layer);
}
