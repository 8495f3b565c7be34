#include "common/store/state.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/base/memory.h"

#define CACHES "caches"

/* These return a descriptor, or -1 and errno. They pass on a `dir_fd` of -1 in the same way. */
static int open_top(const char *state_dir) {
    int fd = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 || errno != ENOENT)
        return fd;
    errno = -folder_make(state_dir, 0755);
    return errno ? -1 : open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

int state_open_folder(int dir_fd, const char *name, mode_t mode) {
    bool is_new = dir_fd >= 0 && mkdirat(dir_fd, name, mode) == 0;
    if (dir_fd < 0 || (!is_new && errno != EEXIST))
        return -1;
    int fd = openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0 && is_new && fchmod(fd, mode) < 0)
        fd_close(&fd);
    return fd;
}

static int open_caches_of(const char *state_dir, uid_t uid) {
    AUTO(free) char *name = xasprintf("%u", uid);
    AUTO(close) int top_fd = open_top(state_dir);
    AUTO(close) int caches_fd = state_open_folder(top_fd, CACHES, 0755);
    return state_open_folder(caches_fd, name, 0700);
}

static int unusable(const char *state_dir, const char *folder, Error *error) {
    return error_errno(error, "cannot use %s/%s (see --state-dir)", state_dir, folder);
}

int state_open_images(const char *state_dir, Error *error) {
    AUTO(close) int top_fd = open_top(state_dir);
    int fd = state_open_folder(top_fd, STATE_IMAGES, 0755);
    return fd < 0 ? unusable(state_dir, STATE_IMAGES, error) : fd;
}

char *state_cache_dir(const char *state_dir, uid_t uid) {
    return xasprintf("%s/" CACHES "/%u", state_dir, uid);
}

int state_open_cache(const char *state_dir, const char *name, Error *error) {
    AUTO(close) int own_fd = open_caches_of(state_dir, geteuid());
    int fd = state_open_folder(own_fd, name, 0755);
    return fd < 0 ? unusable(state_dir, CACHES, error) : fd;
}

int state_prepare(const char *state_dir, uid_t uid, gid_t gid, Error *error) {
    AUTO(close) int own_fd = open_caches_of(state_dir, uid);
    if (own_fd < 0 || fchown(own_fd, uid, gid) < 0)
        return unusable(state_dir, CACHES, error);
    return 0;
}
