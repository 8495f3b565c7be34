#include "worker/jail/client/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/base/clock.h"
#include "common/base/io.h"

enum {
    SPARES_MAX = 256,
    SPENT_MAX = 8,
    /* Keeping one saves a fork, but only a new one tells the launcher that its kind is in use. */
    KEEPER_LIFE_MS = 10000,
    UNWANTED_AFTER_MS = 50, /* A spare that has waited so long gives way to another kind. */
};

struct JailLauncher {
    pid_t pid;
    int socket;
    JailHost host;
    unsigned spares_wanted;
    pthread_mutex_t lock;
    JailChannel *spares; /* Oldest first. */
    unsigned spare_count;
    JailChannel spent[SPENT_MAX]; /* Their jobs are over, and no process of them is left. */
    unsigned spent_count;
};

int jail_channel_expect(int channel, JailMessageType type, JailMessage *message, Error *error) {
    int result = jail_message_receive(channel, message, 0);
    if (result == -EPIPE)
        return error_set(error, result, "mayfly-jail stopped unexpectedly");
    if (result < 0)
        return error_set(error, -EIO, "cannot hear mayfly-jail: %s", strerror(-result));
    if (message->type == type)
        return 0;
    jail_message_close(message);
    if (message->type != JAIL_MESSAGE_FAILED)
        return error_set(error, -EPROTO, "mayfly-jail sent an unexpected message");
    /* To our callers, these codes would put the blame on the job. */
    int code = message->failure.code;
    bool misleads = code == EINVAL || code == E2BIG || code == ENOTSUP;
    return error_set(error, misleads ? -EIO : -code, "%s", message->failure.text);
}

/* The host image has copies of files in /etc, which installing a package changes. */
static int64_t host_stamp(const JailKind *kind) {
    struct stat etc;
    if (kind->image[0] || stat("/etc", &etc) < 0)
        return 0;
    return etc.st_ctim.tv_sec * INT64_C(1000000000) + etc.st_ctim.tv_nsec;
}

/* Returns at once. The jail says on the channel when it is built. */
static int order(const JailLauncher *launcher, JailChannel *channel, Error *error) {
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
        return error_errno(error, "cannot make a channel to mayfly-jail");
    AUTO(close) int fd = sockets[0];
    AUTO(jail_message_close) JailMessage request = jail_message(JAIL_MESSAGE_PREPARE);
    request.kind = channel->kind;
    channel->host_stamp = host_stamp(&channel->kind);
    request.fds[JAIL_SLOT_OBJECT] = sockets[1];
    if (jail_message_send(launcher->socket, &request, 0) < 0)
        return error_errno(error, "cannot reach mayfly-jail");
    channel->fd = fd_take(&fd);
    channel->opened_ms = clock_steady_ms();
    return 0;
}

static JailChannel remove_spare(JailLauncher *launcher, unsigned index) {
    JailChannel *spare = &launcher->spares[index], removed = *spare;
    memmove(spare, spare + 1, (--launcher->spare_count - index) * sizeof *spare);
    return removed;
}

static bool is_same_kind(const JailChannel *a, const JailChannel *b) {
    return memcmp(&a->kind, &b->kind, sizeof a->kind) == 0;
}

static bool take_spare(JailLauncher *launcher, JailChannel *channel) {
    pthread_mutex_lock(&launcher->lock);
    for (unsigned i = 0; i < launcher->spare_count && channel->fd < 0; i++)
        if (is_same_kind(&launcher->spares[i], channel))
            *channel = remove_spare(launcher, i);
    pthread_mutex_unlock(&launcher->lock);
    return channel->fd >= 0;
}

static void add_spare(JailLauncher *launcher, const JailChannel *channel) {
    pthread_mutex_lock(&launcher->lock);
    if (launcher->spare_count >= launcher->spares_wanted)
        close(remove_spare(launcher, 0).fd);
    launcher->spares[launcher->spare_count] = *channel;
    launcher->spares[launcher->spare_count++].stocked_ms = clock_steady_ms();
    pthread_mutex_unlock(&launcher->lock);
}

/* Ends the oldest spare if jobs of another kind, that of `wanted`, have been passing it by. */
static bool drop_unwanted(JailLauncher *launcher, const JailChannel *wanted) {
    pthread_mutex_lock(&launcher->lock);
    bool dropped = launcher->spare_count && !is_same_kind(launcher->spares, wanted) &&
                   clock_steady_ms() - launcher->spares[0].stocked_ms > UNWANTED_AFTER_MS;
    if (dropped)
        close(remove_spare(launcher, 0).fd);
    pthread_mutex_unlock(&launcher->lock);
    return dropped;
}

static bool has_room(JailLauncher *launcher) {
    pthread_mutex_lock(&launcher->lock);
    bool room = launcher->spare_count < launcher->spares_wanted;
    pthread_mutex_unlock(&launcher->lock);
    return room;
}

static int await_ready(JailChannel *channel, Error *error) {
    JailMessage ready;
    int result = jail_channel_expect(channel->fd, JAIL_MESSAGE_READY, &ready, error);
    if (result < 0)
        fd_close(&channel->fd);
    return result;
}

/* After READY a keeper has nothing to say, unless it has died. */
static bool is_alive(JailChannel *spare) {
    if (poll(&(struct pollfd){spare->fd, POLLIN}, 1, 0) != 0)
        fd_close(&spare->fd);
    return spare->fd >= 0;
}

/* Ends the spares that were built before the host last changed. */
static bool take_current_spare(JailLauncher *launcher, JailChannel *channel) {
    int64_t now = host_stamp(&channel->kind);
    while (take_spare(launcher, channel) && channel->host_stamp != now)
        fd_close(&channel->fd);
    return channel->fd >= 0;
}

int jail_launcher_take(JailLauncher *launcher, JailChannel *channel, Error *error) {
    jail_launcher_restock(launcher);
    /* A spare may have failed long ago, for a reason that has passed. */
    if (take_current_spare(launcher, channel) && await_ready(channel, NULL) == 0 &&
        is_alive(channel))
        return 0;
    int result = order(launcher, channel, error);
    return result < 0 ? result : await_ready(channel, error);
}

static void replace(JailLauncher *launcher, JailChannel *channel, bool went_well) {
    if (!launcher->spares_wanted) {
        fd_close(&channel->fd);
        return;
    }
    /* What failed this jail, such as a replaced image, would fail its siblings too. */
    for (JailChannel sibling = {channel->kind, -1}; !went_well && take_spare(launcher, &sibling);)
        fd_close(&sibling.fd);
    JailMessage renew = jail_message(JAIL_MESSAGE_RENEW);
    bool is_needed = has_room(launcher) || drop_unwanted(launcher, channel);
    bool serves_one_jail = channel->kind.own_root.disk_mib > 0;
    if (!is_needed || !went_well || serves_one_jail ||
        clock_steady_ms() - channel->opened_ms > KEEPER_LIFE_MS ||
        jail_message_send(channel->fd, &renew, 0) < 0)
        fd_close(&channel->fd);
    if (channel->fd >= 0 || (is_needed && order(launcher, channel, NULL) == 0))
        add_spare(launcher, channel);
    /* So the stock follows what is being run. */
    if (went_well && drop_unwanted(launcher, channel) && order(launcher, channel, NULL) == 0)
        add_spare(launcher, channel);
}

void jail_launcher_give_back(JailLauncher *launcher, JailChannel *channel, bool went_well) {
    pthread_mutex_lock(&launcher->lock);
    bool can_wait = went_well && launcher->spent_count < SPENT_MAX;
    if (can_wait)
        launcher->spent[launcher->spent_count++] = *channel;
    pthread_mutex_unlock(&launcher->lock);
    if (!can_wait)
        replace(launcher, channel, went_well);
}

static bool take_spent(JailLauncher *launcher, JailChannel *channel) {
    pthread_mutex_lock(&launcher->lock);
    bool found = launcher->spent_count > 0;
    if (found)
        *channel = launcher->spent[--launcher->spent_count];
    pthread_mutex_unlock(&launcher->lock);
    return found;
}

void jail_launcher_restock(JailLauncher *launcher) {
    for (JailChannel channel; take_spent(launcher, &channel);)
        replace(launcher, &channel, true);
}

static const char *absolute(Arena *arena, const char *path) {
    char here[PATH_MAX];
    if (!path || !*path)
        return "";
    return *path == '/' || !getcwd(here, sizeof here) ? path
                                                      : arena_printf(arena, "%s/%s", here, path);
}

/* The launcher gets nothing of ours but the socket: no environment, terminal or descriptor. */
static int spawn(JailLauncher *launcher, const JailLauncherOptions *options, int socket,
                 Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    const char *path = helper_path(&arena, "mayfly-jail");
    const char *argv[] = {"mayfly-jail",
                          MAYFLY_VERSION,
                          absolute(&arena, options->state_dir),
                          absolute(&arena, options->runsc),
                          options->warm_modules ?: "",
                          absolute(&arena, options->cache_dir),
                          arena_printf(&arena, "%u", options->first_uid),
                          options->allows_root ? "1" : "0",
                          NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, JAIL_LAUNCHER_FD);
    posix_spawn_file_actions_addclosefrom_np(&actions, JAIL_LAUNCHER_FD + 1);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    errno = posix_spawn(&launcher->pid, path, &actions, &attributes, (char **)argv, (char *[]){0});
    int result = errno ? error_errno(error, "cannot start %s, which is part of Mayfly", path) : 0;
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return result;
}

int jail_launcher_start(const JailLauncherOptions *options, JailLauncher **launcher, Error *error) {
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
        return error_errno(error, "cannot make a channel to mayfly-jail");
    AUTO(jail_launcher_free) JailLauncher *started = xcalloc(1, sizeof *started);
    started->socket = sockets[0];
    started->spares_wanted = MIN(options->spares, SPARES_MAX);
    started->spares = xcalloc(started->spares_wanted + 1, sizeof *started->spares);
    pthread_mutex_init(&started->lock, NULL);
    int result = spawn(started, options, sockets[1], error);
    close(sockets[1]);
    if (result < 0)
        return result;

    JailMessage hello;
    result = jail_channel_expect(started->socket, JAIL_MESSAGE_HELLO, &hello, error);
    if (result < 0)
        return result;
    started->host = hello.host;
    for (JailChannel usual = {0}; has_room(started) && order(started, &usual, NULL) == 0;)
        add_spare(started, &usual);
    *launcher = TAKE(started);
    return 0;
}

int jail_launcher_fd(const JailLauncher *launcher) {
    return launcher->socket;
}

const JailHost *jail_launcher_host(const JailLauncher *launcher) {
    return &launcher->host;
}

void jail_launcher_free(JailLauncher *launcher) {
    if (!launcher)
        return;
    while (launcher->spare_count)
        close(remove_spare(launcher, 0).fd);
    for (JailChannel channel; take_spent(launcher, &channel);)
        close(channel.fd);
    close(launcher->socket);
    if (launcher->pid > 0)
        TEMP_FAILURE_RETRY(waitpid(launcher->pid, NULL, 0));
    pthread_mutex_destroy(&launcher->lock);
    free(launcher->spares);
    free(launcher);
}
