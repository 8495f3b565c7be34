#include "worker/fleet/ops/endpoint.h"

#include <event2/buffer.h>
#include <event2/http.h>
#include <stdio.h>
#include <string.h>

#include "worker/fleet/kafka/backlog.h"

enum { REQUEST_MAX_BYTES = 8192, REQUEST_TIMEOUT_S = 10 };

struct Endpoint {
    struct evhttp *http;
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

static void read_gauges(Fleet *fleet) {
    Metrics *metrics = &fleet->metrics;
    const Delivery *delivery = &fleet->delivery;
    size_t read_ahead_bytes = 0;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        read_ahead_bytes += delivery->census.lanes[lane].waiting_bytes;
        metrics_set(metrics, METRIC_BACKLOG, lane,
                    (double)backlog_count(fleet->backlog, (Lane)lane));
    }
    for (unsigned service = 0; service < SERVICE_COUNT; service++)
        metrics_set(metrics, METRIC_SERVICE_UP, service, !fleet->health.lost[service]);
    metrics_set(metrics, METRIC_READ_AHEAD, 0, (double)read_ahead_bytes);
    metrics_set(metrics, METRIC_SLOTS, 0, executor_slots(fleet->executor));
    metrics_set(metrics, METRIC_BUSY_SLOTS, 0, executor_busy_slots(fleet->executor));
    metrics_set(metrics, METRIC_PARTITIONS, 0, (double)delivery->partition_count);
    metrics_set(metrics, METRIC_READY, 0, !fleet_why_unready(fleet));
}

static void on_metrics(struct evhttp_request *request, void *context) {
    Fleet *fleet = context;
    AUTO(buffer_clear) Buffer text = {0};
    read_gauges(fleet);
    metrics_print(&fleet->metrics, &text);
    reply(request, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", buffer_bytes(&text));
}

static void on_healthz(struct evhttp_request *request, UNUSED void *context) {
    reply(request, HTTP_OK, "text/plain", bytes_of("ok\n"));
}

static void on_readyz(struct evhttp_request *request, void *context) {
    const char *why = fleet_why_unready(context);
    AUTO(free) char *text = why ? xasprintf("not ready: %s\n", why) : xstrdup("ok\n");
    reply(request, why ? HTTP_SERVUNAVAIL : HTTP_OK, "text/plain", bytes_of(text));
}

static void on_library_log(UNUSED int severity, const char *message) {
    log_debug("libevent: %s", message);
}

int endpoint_new(Fleet *fleet, Endpoint **out, Error *error) {
    ListenAddress address = {0};
    int r = address_parse(fleet->settings->listen, &address, error);
    if (r < 0)
        return r;
    event_set_log_callback(on_library_log);
    struct evhttp *http = evhttp_new(fleet->loop);
    errno = EADDRNOTAVAIL; /* A name that does not resolve sets none. */
    if (evhttp_bind_socket(http, address.host, address.port) < 0) {
        r = error_errno(error, "cannot listen on %s (choose another --listen)",
                        fleet->settings->listen);
        evhttp_free(http);
        return r;
    }
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http, REQUEST_MAX_BYTES);
    evhttp_set_max_body_size(http, 0);
    evhttp_set_timeout(http, REQUEST_TIMEOUT_S);
    evhttp_set_cb(http, "/metrics", on_metrics, fleet);
    evhttp_set_cb(http, "/healthz", on_healthz, fleet);
    evhttp_set_cb(http, "/readyz", on_readyz, fleet);
    *out = xcalloc(1, sizeof **out);
    (*out)->http = http;
    return 0;
}

void endpoint_free(Endpoint *endpoint) {
    evhttp_free(endpoint->http);
    free(endpoint);
}
