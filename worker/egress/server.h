/*
 * The proxy's event loop. Each connection that it accepts is one attempt in the journal:
 * request, check of the name, look-up, check of the address, connect, relay.
 */
#pragma once

#include <event2/dns.h>
#include <event2/event.h>
#include <event2/listener.h>

#include "worker/egress/journal.h"

typedef struct Server {
    struct event_base *base;
    struct evdns_base *dns;
    struct evconnlistener *listener;
    Journal *journal;
    unsigned open_count;
    uint64_t total_bytes;
} Server;

/* Starts accepting. `base`, `dns` and `journal` must be set. */
int server_listen(Server *server, int listener);
