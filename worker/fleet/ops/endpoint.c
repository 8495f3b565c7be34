#include "worker/fleet/ops/endpoint.h"

#include <event2/buffer.h>
#include <event2/http.h>
#include <stdio.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/units.h"

enum { REQUEST_MAX_BYTES = 8192, REQUEST_TIMEOUT_S = 10 };

struct Endpoint {
    struct evhttp *http;
    EndpointPorts ports;
};

typedef struct ListenAddress {
    char host[256];
    uint16_t port;
} ListenAddress;

static int address_parse(const char *text, ListenAddress *address, Error *error) {
    const char *colon = strrchr(text, ':');
    Bytes host = colon ? (Bytes){text, (size_t)(colon - text)} : bytes_of("127.0.0.1");
    if (host.size >= 2 && host.data[0] == '[' && host.data[host.size - 1] == ']')
        host = (Bytes){host.data + 1, host.size - 2};
    int64_t port;
    if (integer_parse(colon ? colon + 1 : text, &port, NULL) < 0 || port < 1 || port > UINT16_MAX ||
        host.size == 0 || host.size >= sizeof address->host)
        return error_set(error, -EINVAL,
                         "listen: \"%s\" is not an address; write 9464 for loopback, or "
                         "0.0.0.0:9464 for every interface",
                         text);
    *address = (ListenAddress){.port = (uint16_t)port};
    memcpy(address->host, host.data, host.size);
    return 0;
}

int endpoint_check_settings(const Settings *settings, Error *error) {
    ListenAddress address;
    return settings->listen ? address_parse(settings->listen, &address, error) : 0;
}

static void reply(struct evhttp_request *request, int code, const char *type, Bytes body) {
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", type);
    evbuffer_add(evhttp_request_get_output_buffer(request), body.data, body.size);
    evhttp_send_reply(request, code, NULL, NULL);
}

static void on_metrics(struct evhttp_request *request, void *context) {
    const EndpointPorts *ports = context;
    AUTO(buffer_clear) Buffer text = {0};
    ports->print_metrics(ports->context, &text);
    reply(request, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", buffer_bytes(&text));
}

static void on_healthz(struct evhttp_request *request, UNUSED void *context) {
    reply(request, HTTP_OK, "text/plain", bytes_of("ok\n"));
}

static void on_readyz(struct evhttp_request *request, void *context) {
    const EndpointPorts *ports = context;
    const char *why = ports->why_unready(ports->context);
    AUTO(free) char *text = why ? xasprintf("not ready: %s\n", why) : xstrdup("ok\n");
    reply(request, why ? HTTP_SERVUNAVAIL : HTTP_OK, "text/plain", bytes_of(text));
}

static void on_library_log(UNUSED int severity, const char *message) {
    log_debug("libevent: %s", message);
}

int endpoint_new(struct event_base *loop, const char *listen, EndpointPorts ports, Endpoint **out,
                 Error *error) {
    ListenAddress address = {0};
    int r = address_parse(listen, &address, error);
    if (r < 0)
        return r;
    event_set_log_callback(on_library_log);
    struct evhttp *http = evhttp_new(loop);
    errno = EADDRNOTAVAIL; /* A name that does not resolve sets none. */
    if (evhttp_bind_socket(http, address.host, address.port) < 0) {
        r = error_errno(error, "cannot listen on %s (choose another --listen)", listen);
        evhttp_free(http);
        return r;
    }
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http, REQUEST_MAX_BYTES);
    evhttp_set_max_body_size(http, 0);
    evhttp_set_timeout(http, REQUEST_TIMEOUT_S);
    Endpoint *endpoint = *out = xcalloc(1, sizeof *endpoint);
    *endpoint = (Endpoint){http, ports};
    evhttp_set_cb(http, "/metrics", on_metrics, &endpoint->ports);
    evhttp_set_cb(http, "/healthz", on_healthz, &endpoint->ports);
    evhttp_set_cb(http, "/readyz", on_readyz, &endpoint->ports);
    return 0;
}

void endpoint_free(Endpoint *endpoint) {
    evhttp_free(endpoint->http);
    free(endpoint);
}
