/*
 * The DNS that a job sees. An allowed name gets an address of its own on the jail's loopback, which
 * tells the proxy whom a connection is meant for. No query is ever passed on.
 */
#pragma once

#include <event2/event.h>

#include "worker/egress/host.h"

typedef struct NameServer {
    bool (*is_allowed)(const Host *host, void *context); /* The host's port is 0. */
    void *context;
    struct event *readable;
    Arena arena;
    Strings names; /* In the order of their addresses. */
} NameServer;

/* Answers on a non-blocking UDP socket of IPv4. Set the first two fields, and zero the rest. */
int name_server_start(NameServer *server, struct event_base *base, int socket);
/* Copies the name that was given this address, if one was. */
bool name_server_find(const NameServer *server, Address address, char name[HOST_NAME_SIZE]);
