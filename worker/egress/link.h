/*
 * One connection from the job, and the connection that the proxy makes for it. Its stages are the
 * request, the check of the name, the look-up, the check of the address, connecting and relaying.
 */
#pragma once

#include <event2/dns.h>
#include <event2/event.h>

#include "worker/egress/journal.h"
#include "worker/egress/tls_client.h"

/* What all links share. */
typedef struct LinkContext {
    struct event_base *base;
    struct evdns_base *dns;
    Journal *journal;
    TlsClient tls;
    void (*on_closed)(void *owner); /* Once for each link, possibly from within link_open. */
    void *owner;
} LinkContext;

/*
 * Takes over the accepted socket `fd`, and records what follows in `attempt`. With `meant`, the
 * client believes that it has reached that host, and is served as if it had sent a CONNECT.
 */
void link_open(LinkContext *shared, int fd, JournalEntry *attempt, const Host *meant);
