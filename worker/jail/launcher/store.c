#include "worker/jail/launcher/store.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

static const struct StorePlace {
    const char *noun, *prefix, *suffix;
    mode_t type;
} shelves[] = {
    [STORE_LAYER] = {"layer", "layers/", "", S_IFDIR},
    [STORE_BLOB] = {"blob", "blobs/", "", S_IFREG},
    [STORE_BUILD] = {"build", "builds/", "/tree", S_IFDIR},
};

/* An O_PATH descriptor, reached through no link. Returns -1 and sets errno on failure. */
static int open_place(const char *top, const struct StorePlace *place, const char *digest) {
    char path[128];
    FORMAT(path, "%s%s%s", place->prefix, digest, place->suffix);
    AUTO(close) int folder = open(top, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO(close) int fd = folder < 0 ? -1 : kernel_open_beneath(folder, path, O_PATH, 0);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if ((status.st_mode & S_IFMT) != place->type) {
        errno = EINVAL;
        return -1;
    }
    return fd_take(&fd);
}

int store_mount(const char *cache_dir, StoreKind kind, const char *digest) {
    const char *noun = shelves[kind].noun;
    AUTO(close)
    int fd = must(open_place(cache_dir, &shelves[kind], digest), "open %s %s", noun, digest);
    return must(kernel_mount_copy(fd, KERNEL_READ_ONLY), "mount %s %s", noun, digest);
}

static int open_in_image(const char *top, const char *digest, const char *suffix, mode_t type) {
    return open_place(top, &(struct StorePlace){"", "images/sha256/", suffix, type}, digest);
}

static int open_in_layer(const char *top, const char *digest, const char *suffix, mode_t type) {
    return must(open_place(top, &(struct StorePlace){"", "images/layers/", suffix, type}, digest),
                "open layer %s", digest);
}

static const char *top_of(const Launcher *launcher, const char *digest) {
    AUTO(close) int imported = open_in_image(launcher->state_dir, digest, "", S_IFDIR);
    return imported >= 0 ? launcher->state_dir : launcher->cache_dir;
}

int store_find_image(const Launcher *launcher, const char *digest) {
    return open_in_image(top_of(launcher, digest), digest, "", S_IFDIR);
}

static int reopen(int file) {
    char path[32];
    return must(open(FORMAT(path, "/proc/self/fd/%d", file), O_RDONLY), "read the image");
}

void store_open_image(const Launcher *launcher, const char *digest, StoreImage *image) {
    *image = (StoreImage){.owners = -1, .on_host = !*digest};
    if (!*digest)
        return;
    const char *top = top_of(launcher, digest);
    /* Version 0.1.0 merged an image's layers into one, and kept no owners. */
    if ((image->layers[0] = open_in_image(top, digest, "/rootfs", S_IFDIR)) >= 0) {
        image->count = 1;
        return;
    }
    image->on_host = open_in_image(top, digest, "/on-host", S_IFREG) >= 0;
    int list =
        reopen(must(open_in_image(top, digest, "/layers", S_IFREG), "open image %s", digest));
    char layer[JAIL_DIGEST_SIZE] = "";
    for (int size; (size = must(read(list, layer, sizeof layer), "read the image"));) {
        layer[size - 1] = '\0'; /* The end of its line. */
        if (!jail_digest_is_valid(layer) || image->count == JAIL_LAYERS_MAX)
            must_fail(EBADMSG, "the image %s is damaged", digest);
        image->layers[image->count++] = open_in_layer(top, layer, "/tree", S_IFDIR);
    }
    image->owners = reopen(open_in_layer(top, layer, "/owners", S_IFREG));
}
