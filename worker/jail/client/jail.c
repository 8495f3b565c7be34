#include "worker/jail/client/jail.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "worker/jail/client/launcher.h"
#include "worker/jail/client/plan.h"
#include "worker/jail/client/warm.h"

struct Jail {
    JailLauncher *launcher;
    JailChannel channel;
    int listener, terminal, scratch;
    bool has_outcome;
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

static int describe(const JailSpec *spec, JailKind *kind, JailStart *start, Error *error) {
    if (!jail_limits_are_valid(&spec->limits))
        return error_set(error, -EINVAL, "a limit is zero, or beyond what a jail can enforce");
    kind->runtime = spec->runtime;
    jail_warm_describe(spec, kind);
    start->limits = spec->limits;
    start->proxy_port = spec->proxy_port;
    start->terminal = spec->terminal;
    start->terminal_rows = spec->terminal_rows;
    start->terminal_columns = spec->terminal_columns;
    start->scratch_exec = spec->scratch_exec;
    start->keep_scratch = spec->keep_scratch;
    int result = copy_digest(kind->image, spec->image, error);
    return result < 0 ? result : copy_digest(start->layer, spec->layer, error);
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
static int share_scratch(const Jail *build, Error *error) {
    JailMessage message = jail_message(JAIL_MESSAGE_SHARE);
    if (build->scratch < 0 || jail_message_send(build->channel.fd, &message, 0) < 0)
        return error_set(error, -EPIPE, "the build's output is gone");
    int result = jail_channel_expect(build->channel.fd, JAIL_MESSAGE_SHARED, &message, error);
    return result < 0 ? result : message.fds[JAIL_SLOT_OBJECT];
}

static int send_start(Jail *jail, const JailMessage *request, Error *error) {
    int result = jail_launcher_take(jail->launcher, &jail->channel, error);
    if (result < 0)
        return result;
    int channel = jail->channel.fd;
    if (jail_message_send(channel, request, 0) < 0)
        return error_errno(error, "cannot reach the jail");
    if (!jail_start_returns_fds(&request->start))
        return 0;
    JailMessage started;
    result = jail_channel_expect(channel, JAIL_MESSAGE_STARTED, &started, error);
    jail->listener = started.fds[JAIL_SLOT_LISTENER];
    jail->terminal = started.fds[JAIL_SLOT_TERMINAL];
    return result;
}

int jail_start(JailLauncher *launcher, const JailSpec *spec, Jail **jail, Error *error) {
    if (spec->runtime == JAIL_GVISOR && !jail_launcher_host(launcher)->has_gvisor)
        return error_set(error, -ENOTSUP, "this worker has no runsc: install gVisor on it");
    if (spec->runtime == JAIL_GVISOR && spec->terminal)
        return error_set(error, -ENOTSUP, "a terminal needs the native runtime");
    AUTO(jail_free) Jail *started = xcalloc(1, sizeof *started);
    *started = (Jail){launcher, .channel.fd = -1, .listener = -1, .terminal = -1, .scratch = -1};
    JailMessage request = jail_message(JAIL_MESSAGE_START);
    int result = describe(spec, &started->channel.kind, &request.start, error);
    if (result < 0)
        return result;

    AUTO(close) int plan = jail_plan_write(spec, error);
    if (plan < 0)
        return plan;
    AUTO(close) int build = spec->build ? share_scratch(spec->build, error) : -1;
    if (spec->build && build < 0)
        return build;
    request.fds[JAIL_SLOT_PLAN] = plan;
    request.fds[JAIL_SLOT_BUILD] = build;
    if (!spec->terminal)
        add_streams(&request, spec->stdio);

    result = send_start(started, &request, error);
    if (result == 0)
        *jail = TAKE(started);
    return result;
}

int jail_fd(const Jail *jail) {
    return jail->channel.fd;
}

int jail_take_listener(Jail *jail) {
    return fd_take(&jail->listener);
}

int jail_take_terminal(Jail *jail) {
    return fd_take(&jail->terminal);
}

void jail_kill(Jail *jail) {
    JailMessage request = jail_message(JAIL_MESSAGE_KILL);
    jail_message_send(jail->channel.fd, &request, MSG_DONTWAIT);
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

void jail_free(Jail *jail) {
    if (!jail)
        return;
    fd_close(&jail->listener);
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
        .argv = {(const char *[]){JAIL_WORKSPACE "/absent"}, 1},
        .stdio = {null, null, null},
        .files = {&(JailFile){.path = "input"}, 1},
    };
    AUTO(jail_free) Jail *jail = NULL;
    JailOutcome outcome = {0};
    int result = jail_start(launcher, &spec, &jail, error);
    if (result == 0)
        result = jail_wait(jail, &outcome, error);
    if (result == 0 && (outcome.end != JAIL_EXEC_FAILED || outcome.failure_errno != ENOENT))
        result = error_set(error, -EIO, "a trial was ended early (end %d, wait status %d)",
                           outcome.end, outcome.wait_status);
    return result < 0 ? error_wrap(error, result, "this host cannot build a jail") : 0;
}
