/*
 * TLS from an installer to its proxy, which has to read requests to add a login to them. The
 * identity is made for one install, and only that jail is told to trust it.
 */
#pragma once

#include <event2/bufferevent.h>

#include "worker/egress/host.h"

/* A new self-signed certificate for `host`, and the same followed by its key. Both are PEM. */
void tls_server_make_identity(const Host *host, Buffer *certificate, Buffer *identity);

/* Starts to answer a handshake on `fd`. Returns NULL on failure. */
struct bufferevent *tls_server_open(const char *identity, struct event_base *base, int fd,
                                    int options);
