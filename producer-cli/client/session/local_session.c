/* A session with this machine's jail, through a child process: see local_worker.h. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/avro/codec.h"
#include "producer-cli/client/session/backend.h"
#include "producer-cli/client/session/local_message.h"
#include "producer-cli/client/session/local_worker.h"
#include "producer-cli/client/session/scope.h"

enum {
    READ_BYTES = 256 * 1024,
    QUEUE_JOBS = 64, /* Beyond the slots, so that a free slot never waits for the command. */
    QUEUE_BYTES = 16 * MIB,
};

typedef struct LocalSession {
    Session base;
    int socket;
    pid_t child;
    unsigned slots;
    size_t waiting;
    size_t waiting_bytes; /* An estimate: each result takes away the mean. */
    Buffer input;
    Buffer encoded;
} LocalSession;

static int worker_lost(Error *error) {
    return error_set(error, -ECONNRESET, "the process that runs local jobs has died");
}

/* Returns 1 when `input` begins with a message, or 0 if none came in time. */
static int next_message(LocalSession *local, int timeout_ms, LocalHeader *header, Bytes *body,
                        Error *error) {
    while (!local_message_peek(&local->input, header, body)) {
        if (poll(&(struct pollfd){local->socket, POLLIN}, 1, timeout_ms) <= 0)
            return 0;
        ssize_t size = read(local->socket, buffer_reserve(&local->input, READ_BYTES), READ_BYTES);
        if (size <= 0)
            return worker_lost(error);
        local->input.size += (size_t)size;
    }
    if (header->kind == LOCAL_FAILURE)
        return error_set(error, -EIO, "%.*s", (int)body->size, body->data);
    return 1;
}

static bool local_has_room(Session *session) {
    const LocalSession *local = (LocalSession *)session;
    return local->waiting <= local->slots ||
           (local->waiting < local->slots + QUEUE_JOBS && local->waiting_bytes < QUEUE_BYTES);
}

static int send_job(LocalSession *local, LocalKind kind, const Job *job, Error *error) {
    local->encoded.size = 0;
    job_encode(job, &local->encoded);
    int r = local_message_send(local->socket, kind, buffer_bytes(&local->encoded));
    return r < 0 ? worker_lost(error) : 0;
}

static int local_send(Session *session, const Job *job, Error *error) {
    LocalSession *local = (LocalSession *)session;
    int r = send_job(local, LOCAL_JOB, job, error);
    local->waiting++;
    local->waiting_bytes += local->encoded.size;
    return r;
}

static int local_receive(Session *session, int timeout_ms, Result **out, Error *error) {
    LocalSession *local = (LocalSession *)session;
    LocalHeader header;
    Bytes body;
    int r = next_message(local, timeout_ms, &header, &body, error);
    if (r <= 0)
        return r;
    r = result_decode(schema_of_result(), body, out, error);
    local_message_drop(&local->input, header);
    local->waiting_bytes -= local->waiting_bytes / local->waiting--;
    return r < 0 ? r : 1;
}

static int local_cancel(Session *session, const char *batch, const char *id, Error *error) {
    return send_job((LocalSession *)session, LOCAL_CANCEL, &(Job){.batch = batch, .id = id}, error);
}

/* Waits for the child, so that no jail or cgroup outlives the command. */
static void local_close(Session *session) {
    LocalSession *local = (LocalSession *)session;
    close(local->socket);
    waitpid(local->child, NULL, 0);
    buffer_clear(&local->input);
    buffer_clear(&local->encoded);
    free(local);
}

/* A session of its own keeps the terminal's Ctrl-C away: the command decides what that means. */
static _Noreturn void become_worker(int socket, const Settings *settings, size_t jobs_at_once) {
    setsid();
    signal(SIGPIPE, SIG_IGN);
    scope_enter_if_needed();
    Settings own = *settings;
    if (jobs_at_once == 1)
        own.spare_jails = 0;
    _exit(local_worker_serve(socket, &own));
}

int local_session_open(Session **out, const Settings *settings, size_t jobs_at_once, Error *error) {
    if (geteuid() != 0)
        return error_set(error, -EPERM,
                         "making jails needs root: run this with sudo, or leave out --local to "
                         "use a fleet, which needs no privilege");
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) < 0)
        return error_errno(error, "cannot make a socket pair");
    AUTO(close) int ours = sockets[0];
    AUTO(close) int theirs = sockets[1];
    pid_t child = fork();
    if (child < 0)
        return error_errno(error, "cannot start a process");
    if (child == 0) {
        close(ours);
        become_worker(theirs, settings, jobs_at_once);
    }
    fd_close(&theirs);

    LocalSession *local = xcalloc(1, sizeof *local);
    *local = (LocalSession){
        .base = {settings, local_has_room, local_send, local_receive, local_cancel, local_close},
        .socket = fd_take(&ours),
        .child = child,
    };
    LocalHeader header;
    Bytes body;
    int r;
    while ((r = next_message(local, -1, &header, &body, error)) == 0)
        continue;
    if (r < 0) {
        local_close(&local->base);
        return r;
    }
    memcpy(&local->slots, body.data, sizeof local->slots);
    local_message_drop(&local->input, header);
    *out = &local->base;
    return 0;
}
