#include "worker/egress/link.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <netinet/tcp.h>
#include <string.h>

#include "worker/egress/http.h"
#include "worker/egress/tls.h"
#include "worker/egress/tls_server.h"

enum {
    ADDRESSES_MAX = 8,
    QUEUE_SIZE_MAX = HTTP_HEAD_SIZE_MAX,
    CONNECT_TIMEOUT_S = 5,
    FORBIDDEN = 403,
    BAD_GATEWAY = 502,
    STREAM_OPTIONS = BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS,
};

static const char tunnel_is_open[] = "HTTP/1.1 200 Connection established\r\n\r\n";

/* What the bytes that one side sends next are taken to be. */
typedef enum LinkPhase {
    PHASE_REQUEST,
    PHASE_HELD, /* Not read until the server is connected. */
    PHASE_TUNNEL_START,
    PHASE_TUNNEL_REQUEST,
    PHASE_BODY,
    PHASE_RESPONSE,
    PHASE_OPAQUE,
    PHASE_DROPPED, /* Still read: closing with input unread could reset the answer away. */
} LinkPhase;

typedef struct Side {
    struct bufferevent *stream;
    LinkPhase phase;
    bool has_ended; /* It will send no more. */
    bool is_shut;   /* It has been told that it will get no more. */
} Side;

typedef struct Link {
    LinkContext *shared;
    JournalEntry *attempt;
    Side client;
    Side remote;
    RequestHead request;
    Buffer head; /* The request, until there is a server to send it to. */
    Address addresses[ADDRESSES_MAX];
    size_t address_count;
    size_t tried_count;
    bool is_steered; /* The client takes the proxy for the server. */
    bool has_login;
    bool is_resolving;
    bool is_broken;
} Link;

static void link_advance(Link *link);

static void side_close(Side *side) {
    if (side->stream)
        bufferevent_free(side->stream);
    *side = (Side){.has_ended = true};
}

static void link_free(Link *link) {
    LinkContext *shared = link->shared;
    if (link->is_broken) /* A reset, so that a cut download cannot pass for a whole one. */
        setsockopt(bufferevent_getfd(link->client.stream), SOL_SOCKET, SO_LINGER,
                   &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    side_close(&link->client);
    side_close(&link->remote);
    buffer_clear(&link->head);
    free(link);
    shared->on_closed(shared->owner);
}

/* Ends a link that has begun to relay, where it is too late for an answer. */
static void link_cut(Link *link, const char *reason) {
    journal_note_reason(link->attempt, reason);
    link->is_broken = true;
}

static void link_refuse(Link *link, int status, const char *reason) {
    const JournalEntry *attempt = link->attempt;
    journal_note_reason(link->attempt, reason);
    link->attempt->allowed = status != FORBIDDEN;
    AUTO(buffer_clear) Buffer text = {0};
    buffer_printf(&text, "Mayfly %s %s", status == FORBIDDEN ? "refused" : "cannot reach",
                  attempt->host[0] ? attempt->host : "the request");
    if (attempt->port)
        buffer_printf(&text, ":%u", attempt->port);
    buffer_printf(&text, ": %s", reason);
    struct evbuffer *out = bufferevent_get_output(link->client.stream);
    static const char access_denied_alert[] = {21, 3, 3, 0, 2, 2, 49};
    if (link->client.phase == PHASE_TUNNEL_START)
        evbuffer_add(out, access_denied_alert, sizeof access_denied_alert);
    else if (link->is_steered && attempt->port != HTTP_PORT)
        link->is_broken = true; /* Its protocol is not known, so any answer could be misread. */
    else /* The status line repeats the text, since it is all that most clients show. */
        evbuffer_add_printf(out,
                            "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                            "Connection: close\r\n\r\n%s\n",
                            status, text.data, text.size + 1, text.data);
    side_close(&link->remote);
    link->client.phase = PHASE_DROPPED;
}

/* Every byte between a client and a server goes through here. */
static void link_pass(Link *link, Side *to, Bytes bytes) {
    Journal *journal = link->shared->journal;
    uint64_t room = journal->plan.max_bytes - journal->total_bytes;
    size_t size = bytes.size < room ? bytes.size : room;
    journal->total_bytes += size;
    *(to == &link->remote ? &link->attempt->sent_bytes : &link->attempt->received_bytes) += size;
    bufferevent_write(to->stream, bytes.data, size);
    Error error;
    if (size < bytes.size && journal_check_caps(journal, link->attempt, &error) < 0)
        link_cut(link, error.text);
}

static void on_data(UNUSED struct bufferevent *stream, void *link) {
    link_advance(link);
}

static void on_event(struct bufferevent *stream, short what, void *context);

/* With `tls_host`, it counts as connected only once that host has proved who it is. */
static struct bufferevent *link_open_stream(Link *link, int fd, const Host *tls_host) {
    LinkContext *shared = link->shared;
    struct bufferevent *stream =
        tls_host ? tls_client_open(&shared->tls, shared->base, fd, tls_host, STREAM_OPTIONS)
                 : bufferevent_socket_new(shared->base, fd, STREAM_OPTIONS);
    if (!stream)
        abort();
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    bufferevent_setcb(stream, on_data, on_data, on_event, link);
    return stream;
}

/* Connects to an address that was checked, never to the name, which could now resolve elsewhere. */
static void link_connect_next(Link *link, const char *last_failure) {
    while (link->tried_count < link->address_count) {
        struct sockaddr_storage target;
        socklen_t size = address_to_socket(link->addresses[link->tried_count++],
                                           link->request.host.port, &target);
        int fd = socket(target.ss_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
        if (fd >= 0 &&
            (connect(fd, (struct sockaddr *)&target, size) == 0 || errno == EINPROGRESS)) {
            const Host *tls_host = link->request.is_https ? &link->request.host : NULL;
            link->remote = (Side){link_open_stream(link, fd, tls_host), PHASE_HELD};
            struct timeval timeout = {.tv_sec = CONNECT_TIMEOUT_S};
            bufferevent_set_timeouts(link->remote.stream, &timeout, &timeout);
            if (!tls_host)
                bufferevent_socket_connect(link->remote.stream, NULL, 0);
            return;
        }
        last_failure = strerror(errno);
        fd_close(&fd);
    }
    link_refuse(link, BAD_GATEWAY, last_failure);
}

/* Ends the client's TLS here, so that its request can be given the login. */
static void link_unwrap_tunnel(Link *link) {
    int fd = bufferevent_getfd(link->client.stream);
    bufferevent_setfd(link->client.stream, -1);
    side_close(&link->client);
    send(fd, tunnel_is_open, strlen(tunnel_is_open), MSG_NOSIGNAL);
    const char *identity = link->shared->journal->plan.login.identity;
    link->client = (Side){tls_server_open(identity, link->shared->base, fd, STREAM_OPTIONS),
                          PHASE_TUNNEL_REQUEST};
    if (!link->client.stream)
        abort();
    bufferevent_setcb(link->client.stream, on_data, on_data, on_event, link);
    link->remote.phase = PHASE_RESPONSE;
}

/* The login of an HTTPS index goes only to a server that has proved who it is. */
static bool link_may_log_in(const Link *link) {
    const IndexLogin *login = &link->shared->journal->plan.login;
    const HttpBody *body = &link->request.body;
    return login_is_for(login, &link->request.host) && body->left_bytes == 0 &&
           body->next == BODY_LAST_PART &&
           (!login->is_https || bufferevent_openssl_get_ssl(link->remote.stream));
}

static void link_connected(Link *link) {
    bufferevent_set_timeouts(link->remote.stream, NULL, NULL);
    if (link->request.is_connect && link->request.is_https) {
        link_unwrap_tunnel(link);
    } else if (link->request.is_connect) {
        if (!link->is_steered)
            bufferevent_write(link->client.stream, tunnel_is_open, strlen(tunnel_is_open));
        bool is_http = link->request.host.port == HTTP_PORT;
        link->client.phase = is_http ? PHASE_TUNNEL_REQUEST : PHASE_TUNNEL_START;
        link->remote.phase = is_http ? PHASE_RESPONSE : PHASE_OPAQUE;
    } else {
        link->client.phase = PHASE_BODY;
        link->remote.phase = PHASE_RESPONSE;
        link->has_login =
            link_may_log_in(link) && login_add(&link->shared->journal->plan.login, &link->head);
        link_pass(link, &link->remote, buffer_bytes(&link->head));
    }
}

static void on_resolved(int code, struct addrinfo *found, void *context) {
    Link *link = context;
    Error error = {"its name does not resolve"};
    int status = BAD_GATEWAY;
    for (const struct addrinfo *item = code ? NULL : found; item; item = item->ai_next) {
        Address address;
        if (link->address_count == ADDRESSES_MAX || !address_from_socket(item->ai_addr, &address))
            continue;
        if (policy_check_address(&link->shared->journal->plan.policy, &link->request.host, address,
                                 &error) == 0)
            link->addresses[link->address_count++] = address;
        else
            status = FORBIDDEN;
    }
    if (found)
        evutil_freeaddrinfo(found);
    link->is_resolving = false;
    link->attempt->allowed = link->address_count > 0;
    if (link->address_count == 0)
        link_refuse(link, status, error.text);
    else if (!link->is_broken)
        link_connect_next(link, "");
    /* Deferred, because this can be called from within link_advance. */
    bufferevent_trigger(link->client.stream, EV_READ,
                        BEV_TRIG_IGNORE_WATERMARKS | BEV_TRIG_DEFER_CALLBACKS);
}

/* What is not a host is recorded as it was written, in characters fit for a status line. */
static void record_destination(JournalEntry *attempt, const RequestHead *request) {
    attempt->port = request->host.port;
    Bytes name = attempt->port ? bytes_of(request->host.name) : request->authority;
    for (size_t i = 0; i < name.size && i < sizeof attempt->host - 1; i++)
        attempt->host[i] = (char)(name.data[i] > ' ' && name.data[i] <= '~' ? name.data[i] : '?');
}

/* The name is checked before its look-up, or DNS queries would be a way out. */
static void link_dial(Link *link) {
    LinkContext *shared = link->shared;
    Error error;
    if (journal_check_caps(shared->journal, link->attempt, &error) < 0 ||
        policy_check_host(&shared->journal->plan.policy, &link->request.host, &error) < 0) {
        link_refuse(link, FORBIDDEN, error.text);
        return;
    }
    link->client.phase = PHASE_HELD;
    link->attempt->allowed = link->is_resolving = true;
    evdns_getaddrinfo(shared->dns, link->request.host.name, NULL,
                      &(struct addrinfo){.ai_socktype = SOCK_STREAM}, on_resolved, link);
}

static ssize_t read_request(Link *link, Bytes in) {
    Error error;
    ssize_t used = http_read_request(in, NULL, &link->request, &link->head, &error);
    if (used == 0)
        return 0;
    record_destination(link->attempt, &link->request);
    link->attempt->reason[0] = '\0';
    if (used < 0) {
        link_refuse(link, FORBIDDEN, error.text);
        return (ssize_t)in.size;
    }
    const IndexLogin *login = &link->shared->journal->plan.login;
    if (link->request.is_connect && login_is_for(login, &link->request.host))
        link->request.is_https = login->is_https;
    link_dial(link);
    return used;
}

/* A tunnel may carry any protocol, but one to the HTTPS port must carry TLS. */
static ssize_t read_tunnel_start(Link *link, Bytes in) {
    const Host *host = &link->request.host;
    Error error;
    int r = 0;
    if (host->port == HTTPS_PORT || tls_may_start_with((uint8_t)in.data[0]))
        r = tls_check_hello(in, host, &error);
    if (r == -EAGAIN)
        return 0;
    if (r < 0) {
        link_refuse(link, FORBIDDEN, error.text);
    } else {
        link->client.phase = PHASE_OPAQUE;
        link_pass(link, &link->remote, in);
    }
    return (ssize_t)in.size;
}

static ssize_t read_tunnel_request(Link *link, Bytes in) {
    Host tunnel = link->request.host;
    Error error;
    ssize_t used = http_read_request(in, &tunnel, &link->request, &link->head, &error);
    link->request.host = tunnel;
    if (used < 0) {
        link_refuse(link, FORBIDDEN, error.text);
        return (ssize_t)in.size;
    }
    if (used > 0)
        link_connected(link);
    return used;
}

/* Handles the start of what `from` has sent, and returns how many bytes that used. */
static ssize_t link_read(Link *link, Side *from, Side *to, Bytes in) {
    AUTO(buffer_clear) Buffer out = {0};
    ssize_t used = (ssize_t)in.size;
    bool is_final = false;
    switch (from->phase) {
    case PHASE_REQUEST:
        return read_request(link, in);
    case PHASE_TUNNEL_START:
        return read_tunnel_start(link, in);
    case PHASE_TUNNEL_REQUEST:
        return read_tunnel_request(link, in);
    case PHASE_HELD:
        return 0;
    case PHASE_DROPPED:
        return used;
    case PHASE_OPAQUE:
        link_pass(link, to, in);
        return used;
    case PHASE_BODY:
        used = http_read_body(in, &link->request.body, &out);
        break;
    case PHASE_RESPONSE:
        used = http_read_response(in, &is_final, &out);
        if (link->has_login)
            login_drop_cookies(&out);
        from->phase = is_final ? PHASE_OPAQUE : PHASE_RESPONSE;
        break;
    }
    if (used < 0)
        link_cut(link, from->phase == PHASE_BODY ? "the request's chunks are malformed"
                                                 : "the server's answer is not HTTP/1");
    else
        link_pass(link, to, buffer_bytes(&out));
    return used;
}

static size_t side_backlog(const Side *side) {
    return side->stream ? evbuffer_get_length(bufferevent_get_output(side->stream)) : 0;
}

/* Moves what it can from one side to the other, and then passes on the end of the stream. */
static void link_pump(Link *link, Side *from, Side *to) {
    if (from->stream && from->phase != PHASE_HELD) {
        struct evbuffer *input = bufferevent_get_input(from->stream);
        for (ssize_t used = 1; used > 0 && !link->is_broken && evbuffer_get_length(input) > 0;) {
            Bytes in = {(const char *)evbuffer_pullup(input, -1), evbuffer_get_length(input)};
            used = link_read(link, from, to, in);
            evbuffer_drain(input, used > 0 ? (size_t)used : 0);
        }
    }
    if (from->stream && (from->phase == PHASE_HELD || side_backlog(to) >= QUEUE_SIZE_MAX))
        bufferevent_disable(from->stream, EV_READ);
    else if (from->stream && !from->has_ended)
        bufferevent_enable(from->stream, EV_READ);

    if (from->has_ended && !link->is_broken && link->client.phase != PHASE_HELD && !to->is_shut &&
        !side_backlog(to)) {
        if (to->stream)
            shutdown(bufferevent_getfd(to->stream), SHUT_WR);
        to->is_shut = true;
    }
}

/* The one place that frees a link. Every callback ends with it. */
static void link_advance(Link *link) {
    link_pump(link, &link->client, &link->remote);
    link_pump(link, &link->remote, &link->client);
    bool is_over = link->remote.is_shut && (link->client.is_shut || !link->remote.stream) &&
                   !side_backlog(&link->client);
    if (link->is_broken && link->is_resolving)
        bufferevent_disable(link->client.stream, EV_READ | EV_WRITE);
    else if (link->is_broken || is_over)
        link_free(link);
}

static void on_event(struct bufferevent *stream, short what, void *context) {
    Link *link = context;
    Side *side = stream == link->client.stream ? &link->client : &link->remote;
    if (what & BEV_EVENT_CONNECTED) {
        if (side == &link->remote)
            link_connected(link);
    } else if (side == &link->remote && side->phase == PHASE_HELD) {
        const char *failure = strerror(what & BEV_EVENT_TIMEOUT ? ETIMEDOUT : errno ?: ECONNRESET);
        if (link->request.is_https)
            failure = tls_client_failure(stream) ?: failure;
        side_close(side);
        link_connect_next(link, failure);
    } else if (side == &link->remote && what & BEV_EVENT_WRITING) {
        /* A server may answer and close before it has read everything. Its answer still counts. */
        evbuffer_unfreeze(bufferevent_get_output(stream), true);
        evbuffer_drain(bufferevent_get_output(stream), side_backlog(side));
        link->client.phase = PHASE_DROPPED;
    } else if (what & BEV_EVENT_EOF || (side == &link->remote && side_backlog(&link->client))) {
        side->has_ended = true;
    } else {
        link->is_broken = true;
    }
    link_advance(link);
}

void link_open(LinkContext *shared, int fd, JournalEntry *attempt, const Host *meant) {
    Link *link = xcalloc(1, sizeof *link);
    *link = (Link){.shared = shared, .attempt = attempt, .is_steered = meant};
    link->client.stream = link_open_stream(link, fd, NULL);
    if (meant) {
        link->request = (RequestHead){.host = *meant, .is_connect = true};
        record_destination(attempt, &link->request);
        link_dial(link);
    } else {
        journal_note_reason(attempt, "no complete request arrived");
    }
    link_advance(link);
}
