/* Reads the server name from the first bytes that a TLS client sends. No I/O. */
#pragma once

#include "worker/egress/host.h"

enum { TLS_HELLO_SIZE_MAX = 32 * 1024 };

/* Whether a TLS server could take a stream that starts with this byte for TLS. */
bool tls_may_start_with(uint8_t byte);

/*
 * Returns 0 if `stream` starts with a ClientHello for `host`, -EAGAIN if it is incomplete,
 * and -EACCES with the reason otherwise. Only a host given as an address may go unnamed.
 */
int tls_check_hello(Bytes stream, const Host *host, Error *error);
