/* TLS from the proxy to a server, for a client that sends "GET https://..." in place of CONNECT. */
#pragma once

#include <event2/bufferevent.h>
#include <openssl/ssl.h>

#include "worker/egress/host.h"

typedef struct TlsClient {
    Bytes authorities; /* PEM. Few runs need it and it is slow to parse, so that waits. */
    SSL_CTX *context;
} TlsClient;

/* Call while files can be opened. If this one cannot be read, no server will be trusted. */
void tls_client_init(TlsClient *client, const char *authorities_path);
/* Starts a handshake on a connecting socket. It fails unless the certificate is valid for `host`.
 */
struct bufferevent *tls_client_open(TlsClient *client, struct event_base *base, int fd,
                                    const Host *host, int options);
/* Why a handshake failed, or NULL if the fault was not in TLS. */
const char *tls_client_failure(struct bufferevent *stream);
