#include "producer-cli/client/host/caller.h"

#include <fcntl.h>
#include <pthread.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/memory.h"
#include "common/base/units.h"

static bool sudo_id(const char *variable, int64_t *id) {
    const char *text = getenv(variable);
    return geteuid() == 0 && text && integer_parse(text, id, NULL) == 0 && *id >= 0 &&
           *id < UINT32_MAX;
}

static const char *find_home(void) {
    int64_t uid;
    const struct passwd *user = sudo_id("SUDO_UID", &uid) ? getpwuid((uid_t)uid) : NULL;
    if (user && access(user->pw_dir, F_OK) == 0)
        return user->pw_dir;
    const char *home = getenv("HOME");
    if (home && home[0])
        return home;
    user = getpwuid(geteuid());
    return user ? user->pw_dir : NULL;
}

static char *remembered_home;

static void remember_home(void) {
    const char *home = find_home();
    remembered_home = home ? xstrdup(home) : NULL;
}

const char *caller_home(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, remember_home);
    return remembered_home;
}

int caller_give(int fd) {
    int64_t uid;
    int64_t gid;
    if (!sudo_id("SUDO_UID", &uid))
        return 0;
    /* A file system without owners, such as FAT, answers EPERM. */
    int r = fchown(fd, (uid_t)uid, sudo_id("SUDO_GID", &gid) ? (gid_t)gid : (gid_t)-1);
    return r < 0 && errno != EPERM ? -errno : 0;
}

static int give_if_made(int opened, bool made) {
    AUTO(close) int fd = opened;
    if (fd < 0)
        return -errno;
    int r = made ? caller_give(fd) : 0;
    return r < 0 ? r : fd_take(&fd);
}

int caller_enter_folder(int dir, const char *name, int open_flags) {
    bool made = mkdirat(dir, name, 0777) == 0;
    if (!made && errno != EEXIST)
        return -errno;
    open_flags |= O_DIRECTORY | O_CLOEXEC | (made ? O_RDONLY | O_NOFOLLOW : O_PATH);
    return give_if_made(openat(dir, name, open_flags), made);
}

int caller_open_folder(const char *path) {
    AUTO(free) char *copy = xstrdup(path);
    AUTO(close) int dir = open(path[0] == '/' ? "/" : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return -errno;
    char *rest;
    for (char *name = strtok_r(copy, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        int next = caller_enter_folder(dir, name, 0);
        if (next < 0)
            return next;
        close(dir);
        dir = next;
    }
    return fd_take(&dir);
}

int caller_open_file(const char *path, int open_flags, mode_t mode) {
    int fd = open(path, open_flags | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    bool made = fd >= 0;
    if (!made && errno == EEXIST)
        fd = open(path, open_flags | O_CLOEXEC);
    return give_if_made(fd, made);
}
