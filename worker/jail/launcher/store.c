#include "worker/jail/launcher/store.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

static const struct StorePlace {
    const char *noun, *prefix, *suffix;
    mode_t type;
} shelves[] = {
    [STORE_IMAGE] = {"image", "images/sha256/", "/rootfs", S_IFDIR},
    [STORE_LAYER] = {"layer", "layers/", "", S_IFDIR},
    [STORE_BLOB] = {"blob", "blobs/", "", S_IFREG},
    [STORE_BUILD] = {"build", "builds/", "/tree", S_IFDIR},
};

int store_open(const char *state_dir, StoreKind kind, const char *digest) {
    const struct StorePlace *shelf = &shelves[kind];
    char path[128];
    FORMAT(path, "%s%s%s", shelf->prefix, digest, shelf->suffix);
    AUTO(close) int state = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO(close) int fd = state < 0 ? -1 : kernel_open_beneath(state, path, O_PATH, 0);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if ((status.st_mode & S_IFMT) != shelf->type) {
        errno = EINVAL;
        return -1;
    }
    return fd_take(&fd);
}

int store_mount(const char *state_dir, StoreKind kind, const char *digest) {
    const char *noun = shelves[kind].noun;
    AUTO(close) int fd = must(store_open(state_dir, kind, digest), "open %s %s", noun, digest);
    return must(kernel_mount_copy(fd, KERNEL_READ_ONLY), "mount %s %s", noun, digest);
}
