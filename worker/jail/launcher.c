#include "worker/jail/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "worker/jail/keeper.h"
#include "worker/jail/must.h"
#include "worker/jail/root.h"
#include "worker/jail/store.h"

enum { ROOTS_MAX = 32 };

typedef struct Root {
    char image[JAIL_DIGEST_SIZE];
    struct stat source; /* As it was when the root was built. */
    int mounts;
    uint64_t last_use; /* 0 for a free entry. */
} Root;

typedef struct Server {
    const Launcher *launcher;
    int socket, children, lifeline;
    Root roots[ROOTS_MAX];
    uint64_t uses;
    Templates templates;
} Server;

/* An image may be removed and imported again, and installing a package changes the host's /etc. */
static struct stat source_of(const Launcher *launcher, const char *image) {
    AUTO(close)
    int fd = *image ? store_open(launcher->state_dir, STORE_IMAGE, image)
                    : open("/etc", O_PATH | O_CLOEXEC);
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 ? status : (struct stat){0};
}

static bool is_unchanged(const struct stat *then, const struct stat *now) {
    return then->st_ino == now->st_ino && then->st_ctim.tv_sec == now->st_ctim.tv_sec &&
           then->st_ctim.tv_nsec == now->st_ctim.tv_nsec;
}

/* The image's entry, or else the one that has gone unused for longest. */
static Root *root_entry(Server *server, const char *image) {
    Root *oldest = server->roots;
    for (Root *root = server->roots; root < server->roots + ROOTS_MAX; root++) {
        if (root->last_use && strcmp(root->image, image) == 0)
            return root;
        if (root->last_use < oldest->last_use)
            oldest = root;
    }
    return oldest;
}

/* Returns -1 after sending FAILED to `channel`. */
static int root_get(Server *server, const char *image, int channel) {
    Root *root = root_entry(server, image);
    struct stat source = source_of(server->launcher, image);
    if (!root->last_use || strcmp(root->image, image) != 0 ||
        !is_unchanged(&root->source, &source)) {
        if (root->last_use) {
            close(root->mounts);
            templates_drop(&server->templates, root->image);
        }
        *root = (Root){.source = source};
        FORMAT(root->image, "%s", image);
        root->mounts = root_build(server->launcher->state_dir, image, channel);
    }
    root->last_use = root->mounts < 0 ? 0 : ++server->uses;
    return root->mounts;
}

static void prepare(Server *server, const JailKind *kind, int channel) {
    int root = root_get(server, kind->image, channel);
    if (root < 0)
        return;
    const Template *template =
        kind->warm[0] ? templates_get(&server->templates, server->launcher, kind, root) : NULL;
    pid_t keeper = fork();
    if (keeper < 0)
        failure_send(channel, errno, "cannot start a process: %s", strerror(errno));
    if (keeper != 0)
        return;
    must_report_to(channel);
    close(server->socket);
    close(server->children);
    close(server->lifeline);
    keeper_run(server->launcher, kind->runtime, root, template, channel);
}

/* A keeper that failed or was killed leaves a cgroup, which empties once its init comes to us. */
static void reap(Server *server, int flags) {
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

static bool serve_one(Server *server) {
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
    Server server = {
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
