#include "common/store/state.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/store/tree.h"

static int open_top(const char *state_dir, Error *error) {
    int fd = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT) {
        errno = -folder_make(state_dir, 0755);
        if (errno == 0)
            fd = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    }
    return fd < 0 ? error_errno(error, "cannot use %s (see --state-dir)", state_dir) : fd;
}

int state_open(const char *state_dir, const char *folder, Error *error) {
    AUTO(close) int top_fd = open_top(state_dir, error);
    if (top_fd < 0)
        return top_fd;
    bool is_new = mkdirat(top_fd, folder, 0700) == 0;
    int fd = is_new || errno == EEXIST
                 ? openat(top_fd, folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                 : -1;
    /* Other users cannot list what is named by its digest, and so cannot find it. */
    mode_t mode = text_equal(folder, STATE_STORE)    ? 01733
                  : text_equal(folder, STATE_IMAGES) ? 0755
                                                     : 0711;
    if (fd >= 0 && is_new && fchmod(fd, mode) < 0)
        fd_close(&fd);
    return fd < 0 ? error_errno(error, "cannot use %s/%s (see --state-dir)", state_dir, folder)
                  : fd;
}

static bool is_roots(int dir_fd, const char *name) {
    struct stat status;
    return fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && status.st_uid == 0;
}

int state_prepare(const char *state_dir, uid_t uid, gid_t gid, Error *error) {
    static const char *const folders[] = {STATE_BLOBS, STATE_LAYERS, STATE_STORE};
    AUTO(close) int top_fd = open_top(state_dir, error);
    if (top_fd < 0)
        return top_fd;
    flock(top_fd, LOCK_EX);
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        /* The user could never evict what root cached, so such a cache starts again. */
        if (uid != 0 && !text_equal(folders[i], STATE_STORE) && is_roots(top_fd, folders[i]))
            tree_remove(top_fd, folders[i]);
        AUTO(close) int fd = state_open(state_dir, folders[i], error);
        if (fd < 0)
            return fd;
        if (uid != 0 && is_roots(fd, ".") && fchown(fd, uid, gid) < 0)
            return error_errno(error, "cannot hand over %s/%s", state_dir, folders[i]);
    }
    return 0;
}

uid_t state_other_owner(int dir_fd) {
    struct stat status;
    return geteuid() == 0 && fstat(dir_fd, &status) == 0 ? status.st_uid : 0;
}
