#include "worker/jail/client/jail.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "worker/jail/client/launcher.h"
#include "worker/jail/client/plan.h"
#include "worker/jail/client/warm.h"

/* Under a root that is read-only, the disk holds only the owners and modes of its files. */
#define OWNERS_DISK_BYTES (16 * GIB)

struct Jail {
    JailLauncher *launcher;
    JailChannel channel;
    int listener, resolver, terminal, scratch;
    uint64_t stack_bytes;
    pthread_mutex_t sharing;
    bool has_proxy, has_command, has_outcome;
};

static int copy_digest(char out[JAIL_DIGEST_SIZE], const char *digest, Error *error) {
    if (!digest)
        return 0;
    if (text_starts_with(digest, DIGEST_PREFIX))
        digest += strlen(DIGEST_PREFIX);
    if (!jail_digest_is_valid(digest))
        return error_set(error, -EINVAL, "\"%.80s\" is not a SHA-256 digest", digest);
    memcpy(out, digest, JAIL_DIGEST_SIZE);
    return 0;
}

static int describe(const JailSpec *spec, JailKind *kind, JailOpening *opening, Error *error) {
    if (!jail_limits_are_valid(&spec->limits))
        return error_set(error, -EINVAL, "a limit is zero, or beyond what a jail can enforce");
    if (spec->user) {
        if (spec->runtime != JAIL_NATIVE || strlen(spec->user) >= sizeof opening->user)
            return error_set(error, -EINVAL, "a jail cannot be made for that user");
        memcpy(opening->user, spec->user, strlen(spec->user));
        opening->starts_as_root = spec->starts_as_root;
        uint64_t disk_mib = MIN((spec->disk_bytes ?: OWNERS_DISK_BYTES) / MIB, UINT32_MAX);
        kind->own_root = (JailOwnRoot){(uint32_t)MAX(disk_mib, 1), spec->disk_bytes > 0};
    }
    kind->runtime = spec->runtime;
    jail_warm_describe(spec, kind);
    opening->limits = spec->limits;
    opening->proxy_port = spec->proxy_port;
    opening->network = spec->network;
    opening->scratch_exec = spec->scratch_exec;
    opening->lasting = spec->lasting;
    opening->keep_scratch = spec->keep_scratch;
    int result = copy_digest(kind->image, spec->image, error);
    if (result >= 0)
        result = copy_digest(opening->kept_build, spec->kept_build, error);
    return result < 0 ? result : copy_digest(opening->layer, spec->layer, error);
}

/* Opening /dev/stdout checks the pipe's mode, and the job is not the pipe's owner. */
static void add_streams(JailMessage *request, const int stdio[3]) {
    for (int i = 0; i < 3; i++) {
        struct stat status;
        if (fstat(stdio[i], &status) == 0 && S_ISFIFO(status.st_mode))
            fchmod(stdio[i], 0666);
        request->fds[JAIL_SLOT_STDIN + i] = stdio[i];
    }
}

/* Returns a detached mount. */
static int ask_for_scratch(const Jail *build, Error *error) {
    JailMessage message = jail_message(JAIL_MESSAGE_SHARE);
    if (build->scratch < 0 || jail_message_send(build->channel.fd, &message, 0) < 0)
        return error_set(error, -EPIPE, "the build's output is gone");
    int result = jail_channel_expect(build->channel.fd, JAIL_MESSAGE_SHARED, &message, error);
    return result < 0 ? result : message.fds[JAIL_SLOT_OBJECT];
}

/* Jails on several threads may show one build, whose channel takes a question at a time. */
static int share_scratch(Jail *build, Error *error) {
    pthread_mutex_lock(&build->sharing);
    int result = ask_for_scratch(build, error);
    pthread_mutex_unlock(&build->sharing);
    return result;
}

int jail_open(JailLauncher *launcher, const JailSpec *spec, Jail **jail, Error *error) {
    if (!jail_launcher_host(launcher)->has_runtime[spec->runtime])
        return error_set(error, -ENOTSUP, "this worker lacks the program of the job's runtime");
    AUTO(jail_close) Jail *opened = xcalloc(1, sizeof *opened);
    *opened = (Jail){launcher,
                     .channel.fd = -1,
                     .listener = -1,
                     .resolver = -1,
                     .terminal = -1,
                     .scratch = -1,
                     .sharing = PTHREAD_MUTEX_INITIALIZER,
                     .stack_bytes = spec->limits.stack_bytes,
                     .has_proxy = spec->proxy_port};
    AUTO(jail_message_close) JailMessage request = jail_message(JAIL_MESSAGE_OPEN);
    int result = describe(spec, &opened->channel.kind, &request.opening, error);
    if (result >= 0 && spec->files.count)
        result = request.fds[JAIL_SLOT_PLAN] = jail_plan_write(NULL, spec->files, error);
    if (result >= 0 && spec->build)
        result = request.fds[JAIL_SLOT_BUILD] = share_scratch(spec->build, error);
    if (result >= 0)
        result = jail_launcher_take(launcher, &opened->channel, error);
    if (result < 0)
        return result;
    if (jail_message_send(opened->channel.fd, &request, 0) < 0)
        return error_errno(error, "cannot reach the jail");
    *jail = TAKE(opened);
    return 0;
}

int jail_exec(Jail *jail, const JailCommand *command, Error *error) {
    if (jail->has_command)
        return error_set(error, -EBUSY, "the jail has had its command");
    if (!command->argv.count)
        return error_set(error, -EINVAL, "there is no command to run");
    if (command->terminal &&
        !jail_launcher_host(jail->launcher)->has_terminal[jail->channel.kind.runtime])
        return error_set(error, -ENOTSUP, "a terminal needs the native runtime");
    AUTO(close) int plan = jail_plan_write(command, (JailFiles){0}, error);
    if (plan < 0)
        return plan;
    JailMessage request = jail_message(JAIL_MESSAGE_START);
    request.fds[JAIL_SLOT_PLAN] = plan;
    request.start.stack_bytes = jail->stack_bytes;
    if (command->workdir && strlen(command->workdir) >= sizeof request.start.workdir)
        return error_set(error, -E2BIG, "the working directory's path is too long");
    if (command->workdir)
        memcpy(request.start.workdir, command->workdir, strlen(command->workdir));
    request.start.terminal = command->terminal;
    request.start.terminal_rows = command->terminal_rows;
    request.start.terminal_columns = command->terminal_columns;
    request.start.wants_started = command->terminal || jail->has_proxy;
    if (!command->terminal)
        add_streams(&request, command->stdio);

    jail->has_command = true;
    int result = jail_message_send(jail->channel.fd, &request, 0);
    if (result < 0 && result != -EPIPE && result != -ECONNRESET)
        return error_errno(error, "cannot reach the jail");
    /* A keeper that failed while it opened the jail has left word of why. */
    if (result == 0 && !request.start.wants_started)
        return 0;
    JailMessage started;
    result = jail_channel_expect(jail->channel.fd, JAIL_MESSAGE_STARTED, &started, error);
    jail->listener = started.fds[JAIL_SLOT_LISTENER];
    jail->resolver = started.fds[JAIL_SLOT_RESOLVER];
    jail->terminal = started.fds[JAIL_SLOT_TERMINAL];
    return result;
}

int jail_fd(const Jail *jail) {
    return jail->channel.fd;
}

int jail_take_listener(Jail *jail) {
    return fd_take(&jail->listener);
}

int jail_take_resolver(Jail *jail) {
    return fd_take(&jail->resolver);
}

int jail_take_terminal(Jail *jail) {
    return fd_take(&jail->terminal);
}

void jail_kill(Jail *jail) {
    JailMessage request = jail_message(JAIL_MESSAGE_KILL);
    jail_message_send(jail->channel.fd, &request, MSG_DONTWAIT);
}

void jail_measure(Jail *jail, JailGauges *gauges) {
    JailMessage message = jail_message(JAIL_MESSAGE_MEASURE);
    if (jail_message_send(jail->channel.fd, &message, 0) < 0 ||
        jail_message_receive(jail->channel.fd, &message, MSG_PEEK) < 0)
        return;
    jail_message_close(&message);
    /* Any other is the outcome, which is left for jail_wait. */
    if (message.type == JAIL_MESSAGE_MEASURED &&
        jail_message_receive(jail->channel.fd, &message, 0) == 0)
        *gauges = message.gauges;
}

int jail_save_start(Jail *jail, JailSave *save, Error *error) {
    int data[2], sockets[2];
    if (pipe2(data, O_CLOEXEC) < 0)
        return error_errno(error, "cannot make a pipe");
    AUTO(jail_message_close) JailMessage request = jail_message(JAIL_MESSAGE_SAVE);
    *save = (JailSave){data[0], -1};
    request.fds[JAIL_SLOT_STDOUT] = data[1];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
        return error_errno(error, "cannot make a socket");
    save->socket = sockets[0];
    request.fds[JAIL_SLOT_OBJECT] = sockets[1];
    return jail_message_send(jail->channel.fd, &request, 0) < 0
               ? error_errno(error, "cannot reach the jail")
               : 0;
}

int jail_save_check(const JailSave *save, Error *error) {
    AUTO(jail_message_close) JailMessage done;
    int result = jail_channel_expect(save->socket, JAIL_MESSAGE_OUTCOME, &done, error);
    return result == -EPIPE ? error_set(error, -EIO, "the process that reads the files was killed")
                            : result;
}

int jail_wait(Jail *jail, JailOutcome *outcome, Error *error) {
    JailMessage report;
    int result = jail_channel_expect(jail->channel.fd, JAIL_MESSAGE_OUTCOME, &report, error);
    if (result < 0)
        return result;
    jail->scratch = report.fds[JAIL_SLOT_OBJECT];
    jail->has_outcome = true;
    *outcome = report.outcome;
    return 0;
}

int jail_scratch_fd(const Jail *jail) {
    return jail->scratch;
}

void jail_close(Jail *jail) {
    if (!jail)
        return;
    fd_close(&jail->listener);
    fd_close(&jail->resolver);
    fd_close(&jail->terminal);
    fd_close(&jail->scratch);
    if (jail->channel.fd >= 0)
        jail_launcher_give_back(jail->launcher, &jail->channel, jail->has_outcome);
    free(jail);
}

/* No program is sure to be on every host, but only a confined process can find one missing. */
int jail_prove(JailLauncher *launcher, Error *error) {
    AUTO(close) int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    JailSpec spec = {
        .limits = {.timeout_ms = 60000,
                   .memory_bytes = 64 * MIB,
                   .scratch_bytes = MIB,
                   .processes = 1,
                   .cpus = 1},
        .files = {&(JailFile){.path = "input"}, 1},
    };
    JailCommand command = {{(const char *[]){JAIL_WORKSPACE "/absent"}, 1},
                           .stdio = {null, null, null}};
    AUTO(jail_close) Jail *jail = NULL;
    JailOutcome outcome = {0};
    int result = jail_open(launcher, &spec, &jail, error);
    if (jail)
        result = jail_exec(jail, &command, error);
    if (jail && result == 0)
        result = jail_wait(jail, &outcome, error);
    if (result == 0 && (outcome.end != JAIL_EXEC_FAILED || outcome.failure_errno != ENOENT))
        result = error_set(error, -EIO, "a trial was ended early (end %d, wait status %d)",
                           outcome.end, outcome.wait_status);
    return result < 0 ? error_wrap(error, result, "this host cannot build a jail") : 0;
}
