#include "producer-cli/client/transport/local.h"

#include <event2/event.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/avro/codec.h"
#include "producer-cli/client/local/local_message.h"
#include "producer-cli/client/local/local_worker.h"
#include "producer-cli/client/local/rootless.h"
#include "producer-cli/client/local/scope.h"
#include "producer-cli/client/records/local_audit.h"

#define WORKER_LOST "the process that runs local jobs has died"

enum {
    READ_BYTES = 256 * 1024,
    QUEUE_JOBS = 64, /* Beyond the slots, so that a free slot never waits for the command. */
    QUEUE_BYTES = 16 * MIB,
};

typedef struct LocalTransport {
    Transport *transport;
    int socket;
    pid_t child;
    struct event *readable;
    unsigned slots; /* 0 until the worker is ready. */
    size_t running;
    size_t running_bytes; /* An estimate: each result takes away the mean. */
    Buffer input;
    Buffer encoded;
    Error failure; /* Empty until the worker cannot go on. */
} LocalTransport;

static void take_message(LocalTransport *local, LocalKind kind, Bytes body) {
    Result *result = NULL;
    if (kind == LOCAL_READY) {
        memcpy(&local->slots, body.data, sizeof local->slots);
    } else if (kind == LOCAL_FAILURE) {
        error_set(&local->failure, 0, "%.*s", (int)body.size, body.data);
    } else if (result_decode(schema_of_result(), body, &result, &local->failure) == 0) {
        local->running_bytes -= local->running_bytes / local->running--;
        requests_deliver(&local->transport->requests, result);
    }
}

static void on_readable(int socket, UNUSED short events, void *context) {
    LocalTransport *local = context;
    ssize_t size = read(socket, buffer_reserve(&local->input, READ_BYTES), READ_BYTES);
    if (size > 0)
        local->input.size += (size_t)size;
    else if (size == 0 || errno != EINTR)
        error_set(&local->failure, 0, WORKER_LOST);
    LocalHeader header;
    for (Bytes body;
         !local->failure.text[0] && local_message_peek(&local->input, &header, &body);) {
        take_message(local, header.kind, body);
        local_message_drop(&local->input, header);
    }
    if (local->failure.text[0]) {
        event_del(local->readable);
        requests_each(&local->transport->requests, requests_fail, local->failure.text);
    }
}

/* The worker never stops reading, so a write holds up the loop for no longer than a copy takes. */
static int send_request(LocalTransport *local, const ClientRequest *request, Error *error) {
    if (local->failure.text[0])
        return error_set(error, -EIO, "%s", local->failure.text);
    if (request->kind == REQUEST_DECLARE)
        return local_audit_add_part(local->transport->settings, request->batch, request->id,
                                    request->part, error);
    local->encoded.size = 0;
    job_encode(request->job ? request->job : &(Job){.batch = request->batch, .id = request->id},
               &local->encoded);
    if (request->job) {
        local->running++;
        local->running_bytes += local->encoded.size;
    }
    int r = local_message_send(local->socket, request->job ? LOCAL_JOB : LOCAL_CANCEL,
                               buffer_bytes(&local->encoded));
    return r < 0 ? error_set(error, r, WORKER_LOST) : 0;
}

static void local_send(void *own) {
    LocalTransport *local = own;
    RequestQueue taken = STAILQ_HEAD_INITIALIZER(taken);
    STAILQ_CONCAT(&taken, &local->transport->requests.queue);
    ClientRequest *request;
    Error error;
    STAILQ_FOREACH(request, &taken, in_queue)
    if (send_request(local, request, &error) < 0)
        request->failure = xstrdup(error.text);
    requests_sent(&local->transport->requests, &taken);
}

static bool local_has_room(void *own) {
    const LocalTransport *local = own;
    const RequestTable *requests = &local->transport->requests;
    size_t count = local->running + requests->unsent;
    return count <= local->slots || (count < local->slots + QUEUE_JOBS &&
                                     local->running_bytes + requests->unsent_bytes < QUEUE_BYTES);
}

/* Waits for the child, so that no jail or cgroup outlives the command. */
static void local_close(void *own) {
    LocalTransport *local = own;
    event_free(local->readable);
    close(local->socket);
    waitpid(local->child, NULL, 0);
    buffer_clear(&local->input);
    buffer_clear(&local->encoded);
    free(local);
}

/* A session of its own keeps the terminal's Ctrl-C away: the command decides what that means. */
static _Noreturn void become_worker(int socket, const Settings *settings, bool one_at_a_time) {
    setsid();
    signal(SIGPIPE, SIG_IGN);
    scope_enter_if_needed();
    Settings own = *settings;
    if (geteuid() != 0) {
        own.audit_file = local_audit_path(settings); /* While the user's home can be looked up. */
        own.user = NULL;
        own.allow_root = false;
        rootless_enter(socket);
    }
    if (one_at_a_time)
        own.spare_jails = 0;
    _exit(local_worker_serve(socket, &own));
}

int local_transport_open(Transport *transport, bool one_at_a_time, Error *error) {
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
        become_worker(theirs, transport->settings, one_at_a_time);
    }
    fd_close(&theirs);
    int r = geteuid() == 0 ? 0 : rootless_admit(ours, child, transport->settings, error);
    if (r < 0) {
        fd_close(&ours);
        waitpid(child, NULL, 0);
        return r;
    }

    LocalTransport *local = xcalloc(1, sizeof *local);
    *local = (LocalTransport){transport, fd_take(&ours), child};
    local->readable =
        event_new(transport->loop, local->socket, EV_READ | EV_PERSIST, on_readable, local);
    event_add(local->readable, NULL);
    transport->own = local;
    transport->send = local_send;
    transport->has_room = local_has_room;
    transport->close = local_close;
    while (!local->slots && !local->failure.text[0])
        on_readable(local->socket, EV_READ, local);
    transport->slots = local->slots;
    return local->slots ? 0 : error_set(error, -EIO, "%s", local->failure.text);
}
