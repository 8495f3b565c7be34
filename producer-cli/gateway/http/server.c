#include "producer-cli/gateway/http/server.h"

#include <ctype.h>
#include <event2/event.h>
#include <fcntl.h>
#include <microhttpd.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "common/base/units.h"

enum {
    HEAD_MAX_BYTES = 32 * 1024, /* Also all that the library keeps for a connection. */
    IDLE_S = 75,
    BODY_BYTES_PER_MS = 16, /* The slowest that a body may come. */
    BODIES_MAX_BYTES = 512 * MIB,
    /* A client that is still sending hears no answer, so up to this much is read and dropped. */
    DROPPED_MAX_BYTES = 256 * MIB,
    REFUSED_CONNECTIONS_MAX = 1024, /* Beyond the limit, so that they can be told of it. */
};

struct HttpServer {
    struct MHD_Daemon *daemon;
    const Settings *settings;
    HttpPorts ports;
    struct event *readable;
    struct event *wake;
    Buffer certificate, key;
    size_t connections, requests, body_bytes;
    bool is_draining;
};

typedef struct HttpPeer {
    int fd;
    bool is_excess;
    bool is_owed_a_word; /* If it runs out of time. */
    bool is_plain;
    struct event *timer;
    int64_t deadline_ms;
    size_t body_bytes;
} HttpPeer;

static void run(UNUSED int fd, UNUSED short events, void *context) {
    HttpServer *server = context;
    MHD_run(server->daemon);
    MHD_UNSIGNED_LONG_LONG wait_ms;
    if (MHD_get_timeout(server->daemon, &wait_ms) == MHD_YES) {
        struct timeval wait = timeval_of_ms((int64_t)wait_ms);
        evtimer_add(server->wake, &wait);
    }
}

static void peer_allow(HttpPeer *peer, int64_t time_ms) {
    peer->deadline_ms = clock_steady_ms() + time_ms;
    struct timeval wait = timeval_of_ms(MAX(time_ms, 0));
    evtimer_add(peer->timer, &wait);
}

/* The library's own timeout starts again with each byte, and it cannot answer within a body. */
static void on_too_slow(UNUSED int fd, UNUSED short events, void *context) {
    static const char answer[] = "HTTP/1.1 408 Request Timeout\r\nConnection: "
                                 "close\r\nContent-Type: application/json\r\n\r\n"
                                 "{\"error\": \"the request came too slowly (read-timeout)\"}\n";
    const HttpPeer *peer = context;
    if (peer->is_owed_a_word && peer->is_plain)
        send(peer->fd, answer, strlen(answer), MSG_NOSIGNAL | MSG_DONTWAIT);
    shutdown(peer->fd, SHUT_RDWR);
}

static void on_connection(void *context, struct MHD_Connection *connection, void **own,
                          enum MHD_ConnectionNotificationCode code) {
    HttpServer *server = context;
    HttpPeer *peer = *own;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        server->connections -= !peer->is_excess;
        event_free(peer->timer);
        free(peer);
        return;
    }
    peer = *own = xcalloc(1, sizeof *peer);
    peer->fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    peer->is_excess = server->connections >= (size_t)server->settings->max_connections;
    peer->is_owed_a_word = true;
    peer->is_plain = !server->key.data;
    peer->timer = evtimer_new(event_get_base(server->wake), on_too_slow, peer);
    server->connections += !peer->is_excess;
    peer_allow(peer, server->settings->read_timeout_ms);
}

static HttpPeer *peer_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

/* An escaped slash belongs to its segment, so the path is split before it is decoded. */
static size_t leave_escaped(UNUSED void *context, UNUSED struct MHD_Connection *connection,
                            char *text) {
    return strlen(text);
}

/* Marks the request as broken unless the outcome is text. */
static const char *decoded(HttpRequest *request, Bytes escaped) {
    char *text = (char *)arena_bytes(&request->arena, escaped).data;
    size_t size = MHD_http_unescape(text);
    request->is_broken |= size != strlen(text) || !utf8_is_valid(bytes_of(text));
    return text;
}

static enum MHD_Result take_pair(void *context, enum MHD_ValueKind kind, const char *name,
                                 const char *value) {
    HttpRequest *request = context;
    Arena *arena = &request->arena;
    value = value ? value : "";
    if (kind == MHD_GET_ARGUMENT_KIND) {
        Pair pair = {decoded(request, bytes_of(name)), decoded(request, bytes_of(value))};
        *LIST_ADD(arena, &request->query) = pair;
        return MHD_YES;
    }
    Pair pair = {arena_text(arena, name), arena_text(arena, value)};
    for (char *c = (char *)pair.name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    *LIST_ADD(arena, &request->headers) = pair;
    return MHD_YES;
}

static void read_head(HttpRequest *request, const char *url, const char *method) {
    request->method = arena_text(&request->arena, method);
    request->is_folder = text_ends_with(url, "/");
    for (size_t size; *(url += strspn(url, "/")); url += size) {
        size = strcspn(url, "/");
        const char *segment = decoded(request, (Bytes){url, size});
        *LIST_ADD(&request->arena, &request->path) = segment;
    }
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND | MHD_GET_ARGUMENT_KIND,
                              take_pair, request);
}

static void refuse_size(HttpRequest *request) {
    http_refuse(request, MHD_HTTP_CONTENT_TOO_LARGE, "the body is over this route's limit of %s",
                size_text((int64_t)request->body_max_bytes).text);
}

/* Returns whether to answer without waiting for the body. */
static bool take_head(HttpServer *server, HttpPeer *peer, HttpRequest *request) {
    int64_t length = 0;
    integer_parse(pairs_find(request->headers, "content-length") ?: "0", &length, NULL);
    if (peer->is_excess)
        http_add_header(request, "Connection", "close");
    if (request->is_broken)
        http_refuse(request, MHD_HTTP_BAD_REQUEST, "the URL holds a NUL, or is not UTF-8");
    else
        server->ports.on_head(server->ports.context, request);
    if (!request->is_ended && peer->is_excess)
        http_refuse(request, MHD_HTTP_SERVICE_UNAVAILABLE,
                    "the gateway has its limit of %lld connections (max-connections); try again",
                    (long long)server->settings->max_connections);
    if (!request->is_ended && (uint64_t)length > request->body_max_bytes)
        refuse_size(request);
    peer->is_owed_a_word = true;
    peer_allow(peer, server->settings->read_timeout_ms);
    return request->is_ended &&
           (length > DROPPED_MAX_BYTES || pairs_find(request->headers, "expect"));
}

/* Returns false to close the connection. */
static bool take_piece(HttpServer *server, HttpPeer *peer, HttpRequest *request, Bytes piece) {
    int64_t left_ms = peer->deadline_ms - clock_steady_ms();
    peer_allow(peer, MIN(server->settings->read_timeout_ms,
                         left_ms + (int64_t)piece.size / BODY_BYTES_PER_MS));
    request->body_size += piece.size;
    if (request->is_ended)
        return request->body_size <= request->body_max_bytes + DROPPED_MAX_BYTES;
    int r;
    if (request->body_size > request->body_max_bytes) {
        refuse_size(request);
    } else if (request->body_fd >= 0) {
        if ((r = fd_write_all(request->body_fd, piece)) < 0)
            http_refuse(request, MHD_HTTP_SERVICE_UNAVAILABLE, "cannot keep the body: %s",
                        strerror(-r));
    } else if (server->body_bytes + piece.size > BODIES_MAX_BYTES) {
        http_refuse(request, MHD_HTTP_SERVICE_UNAVAILABLE,
                    "the gateway is receiving its limit of %s; try again",
                    size_text(BODIES_MAX_BYTES).text);
    } else {
        buffer_append(&request->body, piece.data, piece.size);
        peer->body_bytes += piece.size;
        server->body_bytes += piece.size;
    }
    if (request->is_ended)
        buffer_clear(&request->body);
    return true;
}

static void stop_reading(HttpServer *server, HttpPeer *peer) {
    event_del(peer->timer);
    server->body_bytes -= peer->body_bytes;
    peer->body_bytes = 0;
}

/* Called for the headers, for each piece of the body, at its end, and after each suspension. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *url,
                                  const char *method, UNUSED const char *version, const char *piece,
                                  size_t *piece_size, void **own) {
    HttpServer *server = context;
    HttpPeer *peer = peer_of(connection);
    HttpRequest *request = *own;
    if (!request) {
        request = *own = http_request_new(connection, server->wake);
        server->requests++;
        read_head(request, url, method);
        if (!take_head(server, peer, request))
            return MHD_YES;
    } else if (*piece_size) {
        Bytes bytes = {piece, *piece_size};
        *piece_size = 0;
        return take_piece(server, peer, request, bytes) ? MHD_YES : MHD_NO;
    }
    stop_reading(server, peer);
    if (!request->has_body && !request->is_ended) {
        request->has_body = true;
        server->ports.on_body(server->ports.context, request);
    }
    if (request->is_gone)
        return MHD_NO;
    if (!request->response) {
        http_request_suspend(request);
        return MHD_YES;
    }
    if (server->is_draining)
        MHD_add_response_header(request->response, "Connection", "close");
    return MHD_queue_response(connection, (unsigned)request->status, request->response);
}

static void on_completed(void *context, struct MHD_Connection *connection, void **own,
                         UNUSED enum MHD_RequestTerminationCode code) {
    HttpServer *server = context;
    HttpPeer *peer = peer_of(connection);
    if (!*own)
        return;
    stop_reading(server, peer);
    peer->is_owed_a_word = false;
    peer_allow(peer, IDLE_S * INT64_C(1000));
    server->requests--;
    server->ports.on_done(server->ports.context, *own);
    http_request_detach(TAKE(*own));
}

static int read_pem(const char *setting, const char *path, Buffer *out, Error *error) {
    if (!path)
        return error_set(error, -EINVAL, "%s: is missing; TLS needs tls-cert and tls-key", setting);
    int r = file_read(AT_FDCWD, path, MIB, out);
    buffer_append(out, "\n", 1);
    return r < 0 ? error_set(error, r, "%s: %s: %s", setting, path, strerror(-r)) : 0;
}

int http_server_new(HttpServer **out, struct event_base *loop, int listener,
                    const Settings *settings, HttpPorts ports, Error *error) {
    HttpServer *server = *out = xcalloc(1, sizeof *server);
    *server = (HttpServer){.settings = settings, .ports = ports};
    bool tls = settings->tls_cert || settings->tls_key;
    int r;
    if (tls && ((r = read_pem("tls-cert", settings->tls_cert, &server->certificate, error)) < 0 ||
                (r = read_pem("tls-key", settings->tls_key, &server->key, error)) < 0))
        return r;
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, listener},
        {MHD_OPTION_CONNECTION_LIMIT, settings->max_connections + REFUSED_CONNECTIONS_MAX},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, HEAD_MAX_BYTES},
        {MHD_OPTION_CONNECTION_TIMEOUT, IDLE_S + settings->read_timeout_ms / 1000},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, server},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_completed, server},
        {MHD_OPTION_UNESCAPE_CALLBACK, (intptr_t)leave_escaped},
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, server->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, server->key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, (void *)"NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END},
    };
    server->daemon =
        MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (tls ? MHD_USE_TLS : 0), 0,
                         NULL, NULL, on_request, server, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (!server->daemon)
        return error_set(error, -EINVAL, "%s",
                         tls ? "tls-cert and tls-key are not a certificate and its key, in PEM"
                             : "cannot start the HTTP server");
    int fd = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    server->readable = event_new(loop, fd, EV_READ | EV_PERSIST, run, server);
    server->wake = event_new(loop, -1, 0, run, server);
    event_add(server->readable, NULL);
    return 0;
}

void http_server_drain(HttpServer *server) {
    if (!server->is_draining)
        close(MHD_quiesce_daemon(server->daemon));
    server->is_draining = true;
}

size_t http_server_connections(const HttpServer *server) {
    return server->connections;
}

size_t http_server_requests(const HttpServer *server) {
    return server->requests;
}
