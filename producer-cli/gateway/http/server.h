/* An HTTP/1.1 server on an event loop, with bounds on what a caller can make it hold. */
#pragma once

#include "common/base/error.h"
#include "common/settings/settings.h"
#include "producer-cli/gateway/http/request.h"

struct event_base;

typedef struct HttpPorts {
    void *context;
    /* The headers are in. It may refuse the request, whose body is then passed over. */
    void (*on_head)(void *context, HttpRequest *request);
    /* So is the body. From here on the request is the handler's to end. */
    void (*on_body)(void *context, HttpRequest *request);
    /* The answer has been sent, or the caller has gone. */
    void (*on_done)(void *context, const HttpRequest *request);
} HttpPorts;

typedef struct HttpServer HttpServer;

/* Takes `listener`. Reads the TLS files of `settings`, which must outlive it. */
int http_server_new(HttpServer **out, struct event_base *loop, int listener,
                    const Settings *settings, HttpPorts ports, Error *error);
/* Takes no new connection, and closes each open one after its next answer. */
void http_server_drain(HttpServer *server);

size_t http_server_connections(const HttpServer *server);
size_t http_server_requests(const HttpServer *server);
