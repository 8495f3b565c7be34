#include "worker/jail/launcher/serve.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "worker/jail/launcher/keeper.h"
#include "worker/jail/launcher/root.h"
#include "worker/jail/must.h"

enum { ROOTS_MAX = 32 };

typedef struct KeptRoot {
    Root root;
    uint64_t last_use; /* 0 for a free entry. */
} KeptRoot;

typedef struct LauncherLoop {
    const Launcher *launcher;
    int socket, children, lifeline;
    KeptRoot roots[ROOTS_MAX];
    uint64_t uses;
    Templates templates;
} LauncherLoop;

/* The image's entry, or else the one that has gone unused for longest. */
static KeptRoot *root_entry(LauncherLoop *server, const char *image) {
    KeptRoot *oldest = server->roots;
    for (KeptRoot *kept = server->roots; kept < server->roots + ROOTS_MAX; kept++) {
        if (kept->last_use && strcmp(kept->root.image, image) == 0)
            return kept;
        if (kept->last_use < oldest->last_use)
            oldest = kept;
    }
    return oldest;
}

/* Returns NULL after sending FAILED to `channel`. */
static const Root *root_get(LauncherLoop *server, const char *image, int channel) {
    const Launcher *launcher = server->launcher;
    KeptRoot *kept = root_entry(server, image);
    Root *root = &kept->root;
    if (!kept->last_use || strcmp(root->image, image) != 0 || !root_is_current(root, launcher)) {
        if (kept->last_use) {
            close(root->mounts);
            templates_drop(&server->templates, root->image);
        }
        *root = root_build(launcher, image, NULL, channel);
    }
    kept->last_use = root->mounts < 0 ? 0 : ++server->uses;
    return kept->last_use ? root : NULL;
}

static void prepare(LauncherLoop *server, const JailKind *kind, int channel) {
    const Root *root = root_get(server, kind->image, channel);
    if (!root)
        return;
    const Template *template =
        kind->warm[0] ? templates_get(&server->templates, server->launcher, kind, root->mounts)
                      : NULL;
    pid_t keeper = fork();
    if (keeper < 0)
        failure_send(channel, errno, "cannot start a process: %s", strerror(errno));
    if (keeper != 0)
        return;
    must_report_to(channel);
    close(server->socket);
    close(server->children);
    close(server->lifeline);
    /* A keeper may live long, and would keep a removed image mounted. */
    for (const KeptRoot *kept = server->roots; kept < server->roots + ROOTS_MAX; kept++)
        if (kept->last_use && &kept->root != root)
            close(kept->root.mounts);
    Root own;
    if (kind->own_root.disk_mib) {
        if (!server->launcher->allows_root)
            must_fail(EPERM, "this launcher was started without allow-root");
        own = root_build(server->launcher, kind->image, &kind->own_root, channel);
        if (own.mounts < 0)
            _exit(EXIT_FAILURE);
        root = &own;
    }
    keeper_run(server->launcher, (KeeperOrder){channel, kind->runtime, root, template});
}

/* A keeper that failed or was killed leaves a cgroup, which empties once its init comes to us. */
static void reap(LauncherLoop *server, int flags) {
    struct signalfd_siginfo info;
    while (read(server->children, &info, sizeof info) > 0) {
    }
    bool untidy = false;
    int status = 0;
    for (pid_t pid; (pid = waitpid(-1, &status, flags)) > 0;) {
        templates_note_exit(&server->templates, pid);
        untidy |= status != 0;
    }
    if (untidy)
        hierarchy_sweep(&server->launcher->hierarchy);
}

static bool serve_one(LauncherLoop *server) {
    struct pollfd events[] = {{server->socket, POLLIN}, {server->children, POLLIN}};
    must(TEMP_FAILURE_RETRY(poll(events, COUNT_OF(events), -1)), "wait for requests");
    if (events[0].revents) {
        AUTO(jail_message_close) JailMessage request;
        if (jail_message_receive(server->socket, &request, 0) < 0 ||
            request.type != JAIL_MESSAGE_PREPARE)
            return false;
        prepare(server, &request.kind, request.fds[JAIL_SLOT_OBJECT]);
    }
    if (events[1].revents)
        reap(server, WNOHANG);
    return true;
}

void launcher_serve(Launcher *launcher, int socket) {
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    int lifeline[2];
    must(pipe2(lifeline, O_CLOEXEC), "make a pipe");
    must(prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphans");
    launcher->lifeline = lifeline[0];
    LauncherLoop server = {
        .launcher = launcher,
        .socket = socket,
        .children = must(signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK), "watch for children"),
        .lifeline = lifeline[1],
    };
    JailMessage hello = jail_message(JAIL_MESSAGE_HELLO);
    hello.host = launcher->host;
    must_send(socket, &hello);

    while (serve_one(&server)) {
    }
    close(server.socket);
    close(server.lifeline);
    templates_drop(&server.templates, NULL);
    reap(&server, 0);
}
