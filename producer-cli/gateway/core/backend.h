/* What a gateway works with: a client for new jobs, and threads for all that blocks. */
#pragma once

#include "common/base/pool.h"
#include "common/redis/async.h"
#include "producer-cli/client/client.h"
#include "producer-cli/gateway/catalog/follower.h"
#include "producer-cli/gateway/core/archive.h"
#include "producer-cli/gateway/core/tenants.h"

typedef struct Backend {
    const Settings *settings;
    bool local;
    bool warm;
    int64_t started_ms; /* Since 1970. */
    Tenants tenants;    /* Empty without a tenants file. */
    struct event_base *loop;
    Client *client;
    struct Dialer *dialer; /* NULL until an episode needs it. */
    RedisAsync *redis;     /* NULL when local. */
    Archive *archive;
    Follower *follower; /* NULL if console-memory is 0. */
    BlobStore *store;
    Pool *errands;   /* For what takes moments. */
    Pool *scans;     /* For what reads a topic or a file through. */
    Pool *callbacks; /* NULL until there is one. */
    size_t callback_bytes;

    Error unready;            /* Empty while Kafka answers. */
    Error broken;             /* Empty until the local worker is lost, which ends the gateway. */
    _Atomic size_t followers; /* Scans that wait for a batch, and so hold their threads. */
    uint64_t results[STATUS_COUNT];
} Backend;

enum { SCAN_THREADS = 24, FOLLOWERS_MAX = 16 };
