#include "worker/jail/kernel.h"

#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/openat2.h>
#include <linux/sched.h>
#include <signal.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/syscall.h>
#include <time.h>

#include "common/base/scope.h"

pid_t kernel_clone(uint64_t flags, int *pidfd, int cgroup) {
    struct clone_args arguments = {
        .flags = flags | (pidfd ? CLONE_PIDFD : 0) | (cgroup >= 0 ? CLONE_INTO_CGROUP : 0),
        .pidfd = (uintptr_t)pidfd,
        .exit_signal = flags & CLONE_PARENT ? 0 : SIGCHLD,
        .cgroup = cgroup >= 0 ? (uint64_t)cgroup : 0,
    };
    return (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
}

int kernel_open_beneath(int folder, const char *path, int flags, mode_t mode) {
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC,
                           .mode = mode,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    return (int)syscall(SYS_openat2, folder, path, &how, sizeof how);
}

int kernel_mount_copy(int fd, uint64_t attributes) {
    AUTO(close) int copy = open_tree(fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    /* A copy of a shared mount would be its peer, and carry mounts between jail and host. */
    struct mount_attr change = {.attr_set = attributes, .propagation = MS_PRIVATE};
    if (copy < 0 || mount_setattr(copy, "", AT_EMPTY_PATH, &change, sizeof change) < 0)
        return -1;
    return fd_take(&copy);
}

int kernel_mount_attach(int mount_fd, int folder, const char *path) {
    return move_mount(mount_fd, "", folder, path,
                      MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

int kernel_mount_change(const char *path, unsigned flags, uint64_t set, uint64_t clear) {
    struct mount_attr change = {.attr_set = set, .attr_clr = clear};
    return mount_setattr(AT_FDCWD, path, flags, &change, sizeof change);
}

int kernel_write_all(int fd, const char *data, size_t size) {
    while (size) {
        ssize_t written = write(fd, data, size);
        if (written < 0)
            return -1;
        data += written;
        size -= (size_t)written;
    }
    return 0;
}

int kernel_write(int folder, const char *path, const char *text) {
    AUTO(close) int fd = openat(folder, path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? -1 : kernel_write_all(fd, text, strlen(text));
}

int kernel_read(int folder, const char *path, char *text, size_t size) {
    AUTO(close) int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);
    text[length < 0 ? 0 : length] = '\0';
    return (int)length;
}

int kernel_close_others(const int *keep, size_t count) {
    for (unsigned first = STDERR_FILENO + 1;;) {
        unsigned kept = INT_MAX; /* gVisor refuses anything higher. */
        for (size_t i = 0; i < count; i++)
            if (keep[i] >= (int)first && (unsigned)keep[i] < kept)
                kept = (unsigned)keep[i];
        if (kept > first && close_range(first, kept - 1, 0) < 0)
            return -1;
        if (kept == INT_MAX)
            return 0;
        first = kept + 1;
    }
}

int kernel_keep_capabilities(uint32_t capabilities) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{capabilities, capabilities}};
    return capset(&header, sets);
}

int kernel_become(uid_t id) {
    return setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 ? -1 : setresuid(id, id, id);
}

void kernel_unblock_signals(void) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

uint64_t kernel_now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}
