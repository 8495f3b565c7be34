#include "producer-cli/client/local/scope.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/base/io.h"
#include "common/base/text.h"

enum { TEXT_MAX_BYTES = 4096, MOVE_TURNS_MAX = 400, MOVE_TURN_US = 5000 };

/* A file of the cgroup that `membership`, the text of /proc/PID/cgroup, names. NULL unless v2. */
static char *cgroup_file(const char *membership, const char *name) {
    if (!text_starts_with(membership, "0::"))
        return NULL;
    const char *path = membership + strlen("0::");
    return xasprintf("/sys/fs/cgroup%.*s/%s", (int)strcspn(path, "\n"), path, name);
}

static bool lacks_controllers(void) {
    AUTO(buffer_clear) Buffer text = {0};
    if (file_read(AT_FDCWD, "/proc/self/cgroup", TEXT_MAX_BYTES, &text) < 0)
        return false;
    AUTO(free) char *path = cgroup_file(buffer_bytes(&text).data, "cgroup.controllers");
    text.size = 0;
    if (!path || file_read(AT_FDCWD, path, TEXT_MAX_BYTES, &text) < 0)
        return false;
    buffer_append(&text, "\n", 1);
    int found = 0;
    for (char *rest = text.data, *word; (word = strsep(&rest, " \n"));)
        found += text_equal(word, "cpu") || text_equal(word, "memory") || text_equal(word, "pids");
    return found < 3;
}

/* The holder names its cgroup, and keeps the scope alive until its stdin closes. */
static pid_t start_holder(int socket) {
    char *command[] = {"systemd-run",  "--quiet", "--scope",           "--collect", "-p",
                       "Delegate=yes", "cat",     "/proc/self/cgroup", "-",         NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, socket, STDOUT_FILENO);
    pid_t holder;
    int r = posix_spawn(&holder, "/usr/bin/systemd-run", &actions, NULL, command,
                        (char *[]){"PATH=/usr/bin:/bin", NULL});
    posix_spawn_file_actions_destroy(&actions);
    return r == 0 ? holder : -1;
}

static void join_holder(int socket) {
    char membership[TEXT_MAX_BYTES] = {0};
    if (read(socket, membership, sizeof membership - 1) <= 0)
        return;
    AUTO(free) char *path = cgroup_file(membership, "cgroup.procs");
    AUTO(close) int fd = path ? open(path, O_WRONLY | O_CLOEXEC) : -1;
    if (fd >= 0)
        fd_write_all(fd, bytes_of("0"));
}

static bool may_make_cgroups(void) {
    AUTO(buffer_clear) Buffer text = {0};
    if (file_read(AT_FDCWD, "/proc/self/cgroup", TEXT_MAX_BYTES, &text) < 0)
        return true;
    AUTO(free) char *path = cgroup_file(buffer_bytes(&text).data, "cgroup.subtree_control");
    return !path || (access(path, W_OK) == 0 && !lacks_controllers());
}

/* A user may not leave a login session's cgroup, so the user's systemd has to move this process. */
static void ask_user_manager(void) {
    AUTO(free) char *pid = xasprintf("%d", getpid());
    AUTO(free) char *unit = xasprintf("mayfly-local-%s.scope", pid);
    // clang-format off
    char *command[] = {
        "busctl", "--user", "--quiet", "call", "org.freedesktop.systemd1",
        "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager", "StartTransientUnit",
        "ssa(sv)a(sa(sv))", unit, "fail", "3", "PIDs", "au", "1", pid, "Delegate", "b", "true",
        "CollectMode", "s", "inactive-or-failed", "0", NULL};
    // clang-format on
    pid_t caller;
    int status = 0;
    if (posix_spawnp(&caller, command[0], NULL, NULL, command, environ) != 0 ||
        waitpid(caller, &status, 0) < 0 || status != 0)
        return;
    for (int turn = 0; turn < MOVE_TURNS_MAX && !may_make_cgroups(); turn++)
        usleep(MOVE_TURN_US);
}

void scope_enter_if_needed(void) {
    if (geteuid() != 0) {
        if (access("/run/systemd/system", F_OK) == 0 && !may_make_cgroups())
            ask_user_manager();
        return;
    }
    int sockets[2];
    if (access("/run/systemd/system", F_OK) < 0 || !lacks_controllers() ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) < 0)
        return;
    pid_t holder = start_holder(sockets[1]);
    close(sockets[1]);
    join_holder(sockets[0]);
    close(sockets[0]);
    if (holder > 0)
        waitpid(holder, NULL, 0);
}
