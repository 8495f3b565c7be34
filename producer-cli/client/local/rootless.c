#include "producer-cli/client/local/rootless.h"

#include <fcntl.h>
#include <pwd.h>
#include <sched.h>
#include <spawn.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "producer-cli/client/host/caller.h"

#define SYSTEM_STATE_DIR "/var/lib/mayfly"
#define OTHERWISE "; or run this with sudo, or leave out --local to use a fleet"

enum { LIST_MAX_BYTES = 16 << 20, IDS_LEAST = 65536, IDS_MOST = 1 << 23 };

typedef struct IdKind {
    const char *list, *mapper, *option;
} IdKind;

static const IdKind uids = {"/etc/subuid", "newuidmap", "--add-subuids"},
                    gids = {"/etc/subgid", "newgidmap", "--add-subgids"};

void rootless_adapt_settings(Settings *settings, Arena *arena) {
    if (geteuid() == 0 || !text_equal(settings->state_dir, SYSTEM_STATE_DIR))
        return;
    const char *state = getenv("XDG_STATE_HOME"), *home = caller_home();
    if (state && state[0] == '/')
        settings->state_dir = arena_printf(arena, "%s/mayfly/state", state);
    else if (home)
        settings->state_dir = arena_printf(arena, "%s/.local/state/mayfly/state", home);
}

void rootless_enter(int socket) {
    int code = unshare(CLONE_NEWUSER) < 0 || unshare(CLONE_NEWNS) < 0 ? errno : 0;
    char mapped;
    if (write(socket, &code, sizeof code) < 0 || code || read(socket, &mapped, 1) != 1)
        _exit(EXIT_FAILURE);
    /* From here on it looks like root, which would take these for its caller. */
    unsetenv("SUDO_UID");
    unsetenv("SUDO_GID");
}

/* The first range in the list that is the user's and is large enough. */
static bool find_range(const IdKind *kind, const char *user, const char *uid, unsigned long *first,
                       unsigned long *count) {
    AUTO(buffer_clear) Buffer text = {0};
    if (file_read(AT_FDCWD, kind->list, LIST_MAX_BYTES, &text) < 0)
        return false;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        const char *owner = strsep(&line, ":");
        if (!line || !(text_equal(owner, user) || text_equal(owner, uid)))
            continue;
        *first = strtoul(line, &line, 10);
        *count = *line == ':' ? strtoul(line + 1, NULL, 10) : 0;
        if (*count >= IDS_LEAST)
            return true;
    }
    return false;
}

static int map(const IdKind *kind, unsigned own, pid_t worker, const Settings *settings,
               Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    const struct passwd *entry = getpwuid(geteuid());
    const char *uid = arena_printf(&arena, "%u", geteuid()), *user = entry ? entry->pw_name : uid;
    unsigned long first = 0, count = 0;
    if (!find_range(kind, user, uid, &first, &count))
        return error_set(error, -EPERM,
                         "without root, jails need %d subordinate ids, and %s gives %s none: have "
                         "them added with `usermod %s FIRST-LAST %s`" OTHERWISE,
                         IDS_LEAST, kind->list, user, kind->option, user);
    const char *command[] = {kind->mapper,
                             arena_printf(&arena, "%d", worker),
                             "0",
                             arena_printf(&arena, "%u", own),
                             "1",
                             arena_printf(&arena, "%u", (unsigned)settings->first_uid),
                             arena_printf(&arena, "%lu", first),
                             arena_printf(&arena, "%lu", MIN(count, IDS_MOST)),
                             NULL};
    pid_t mapper;
    int status = 0;
    if (posix_spawnp(&mapper, kind->mapper, NULL, NULL, (char **)command, environ) != 0)
        return error_set(error, -ENOENT,
                         "without root, jails need %s: install the package uidmap" OTHERWISE,
                         kind->mapper);
    if (TEMP_FAILURE_RETRY(waitpid(mapper, &status, 0)) < 0 || status != 0)
        return error_set(error, -EPERM, "%s could not give the jails their ids" OTHERWISE,
                         kind->mapper);
    return 0;
}

int rootless_admit(int socket, pid_t worker, const Settings *settings, Error *error) {
    int code = EPIPE;
    if (TEMP_FAILURE_RETRY(read(socket, &code, sizeof code)) != sizeof code || code)
        return error_set(error, -EPERM,
                         "without root, jails need user namespaces, which this host refuses (%s): "
                         "see the sysctls user.max_user_namespaces, "
                         "kernel.unprivileged_userns_clone and "
                         "kernel.apparmor_restrict_unprivileged_userns" OTHERWISE,
                         strerror(code));
    int r = map(&uids, geteuid(), worker, settings, error);
    if (r == 0)
        r = map(&gids, getegid(), worker, settings, error);
    if (r == 0 && (r = fd_write_all(socket, bytes_of("y"))) < 0)
        error_set(error, r, "the process that runs local jobs has died");
    return r;
}
