/*
 * The proxy's side of the jail's sockets. It makes a link of each connection, and decides which
 * names the job may look up. Each connection and each refused name is one attempt in the journal.
 */
#pragma once

#include <event2/listener.h>

#include "worker/egress/link.h"
#include "worker/egress/names.h"

typedef struct ProxyServer {
    LinkContext shared;
    struct evconnlistener *listener; /* NULL once the journal is full. */
    Host own;                        /* Where a client that knows of the proxy connects. */
    NameServer names;
    unsigned open_count;
} ProxyServer;

/* Serves the descriptors of journal.h. In `shared`, set all but the callback first.
 */
int server_listen(ProxyServer *server);
