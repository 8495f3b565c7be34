/*
 * The proxy's event loop. Each connection that it accepts is one attempt in the journal:
 * request, check of the name, look-up, check of the address, connect, relay.
 * A connection that the jail has steered here is a CONNECT to the place that it was meant for.
 */
#pragma once

#include <event2/dns.h>
#include <event2/event.h>
#include <event2/listener.h>

#include "worker/egress/journal.h"
#include "worker/egress/names.h"
#include "worker/egress/tls_client.h"

typedef struct Server {
    struct event_base *base;
    struct evdns_base *dns;
    struct evconnlistener *listener;
    Journal *journal;
    Host own; /* Where a client that knows of the proxy connects. */
    NameServer names;
    TlsClient tls;
    unsigned open_count;
    uint64_t total_bytes;
} Server;

/* Serves the descriptors of journal.h. `base`, `dns`, `journal` and `tls` must be set. */
int server_listen(Server *server);
