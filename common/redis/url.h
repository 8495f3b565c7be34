/*
 * Where a Redis server is and how to log in to it:
 *
 *   redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]
 *   rediss://...[?ssl_ca_certs=FILE][&ssl_certfile=FILE&ssl_keyfile=FILE]
 *   unix://[[USER]:PASSWORD@]/PATH[?db=DATABASE]
 *   redis+sentinel://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]].../NAME[/DATABASE]
 *       [?sentinel_username=USER][&sentinel_password=PASSWORD], and likewise rediss+sentinel
 *
 * The options are spelled as redis-py spells them, so one URL serves the Python client too.
 */
#pragma once

#include "common/base/error.h"
#include "common/base/memory.h"

typedef struct RedisUrl {
    const char *name; /* "host:port" or the socket's path. Safe to log. */
    const char *host; /* NULL for a Unix socket. */
    int port;
    const char *socket_path;
    int database;
    const char *user;     /* NULL means the default user. */
    const char *password; /* NULL means no login. */
    bool tls;
    const char *ca_file; /* NULL means the system's authorities. */
    const char *certificate_file;
    const char *key_file;
    /* With sentinels, they say where the server is, and `host` is NULL. */
    LIST(struct RedisUrl) sentinels;
    const char *primary; /* Their name for it. */
} RedisUrl;

/* A bare HOST[:PORT] is accepted too. The error never quotes the URL, which may hold a password. */
int redis_url_parse(const char *text, Arena *arena, RedisUrl *url, Error *error);
