/*
 * The byte stream to a Redis server. hiredis 0.14 has no TLS, raises SIGPIPE and leaks its socket
 * to child processes, so the stream is ours and hiredis only formats commands and parses replies.
 */
#pragma once

#include <openssl/ssl.h>

#include "common/redis/url.h"

typedef struct RedisLink {
    SSL_CTX *tls; /* NULL without TLS. */
    SSL *session;
    int fd; /* -1 when closed. */
} RedisLink;

/* Loads the URL's TLS files. Call redis_link_clear() whatever the outcome. */
int redis_link_init(RedisLink *link, const RedisUrl *url, Error *error);
void redis_link_clear(RedisLink *link);

/* `timeout_ms` bounds each wait, here and in later reads and writes. */
int redis_link_open(RedisLink *link, const RedisUrl *url, int timeout_ms, Error *error);
void redis_link_close(RedisLink *link);

/* Whether the link is open and the server has not hung up. For use between exchanges. */
bool redis_link_is_usable(const RedisLink *link);

int redis_link_write(RedisLink *link, Bytes bytes, Error *error);
/* Returns how many bytes it read, at least one. */
int redis_link_read(RedisLink *link, char *out, int capacity, Error *error);
