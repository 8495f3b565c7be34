#include "worker/egress/server.h"

#include <string.h>

#include "common/base/text.h"

enum { OPEN_LINKS_MAX = 128 }; /* More wait in the listener's backlog. */

/* This end of a socket, which for a connection is where the client aimed it. */
static Host host_of_socket(int fd) {
    struct sockaddr_in6 local = {0}; /* An IPv4 address has its port in the same place. */
    getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof local});
    Host host = {.port = ntohs(local.sin6_port), .is_address = true};
    address_from_socket((struct sockaddr *)&local, &host.address);
    address_format(host.address, host.name);
    return host;
}

/* Returns NULL once the journal is full. */
static JournalEntry *add_attempt(ProxyServer *server) {
    Journal *journal = server->shared.journal;
    if (!server->listener)
        return NULL;
    if (journal->count == journal->plan.max_connections) {
        /* Later attempts could not be recorded, so they must fail to connect. */
        evconnlistener_disable(server->listener);
        shutdown(PROXY_LISTENER_FD, SHUT_RDWR);
        server->listener = NULL;
    }
    return &journal->attempts[journal->count++];
}

/* A client asks several times for one name, so a refusal is recorded only once. */
static bool may_look_up(const Host *host, void *context) {
    ProxyServer *server = context;
    const Journal *journal = server->shared.journal;
    Error error;
    if (policy_check_host(&journal->plan.policy, host, &error) == 0)
        return true;
    for (uint64_t i = 0; i < journal->count; i++)
        if (!journal->attempts[i].port && text_equal(journal->attempts[i].host, host->name))
            return false;
    JournalEntry *attempt = add_attempt(server);
    if (attempt) {
        journal_check_caps(journal, attempt, &error);
        memcpy(attempt->host, host->name, sizeof attempt->host);
        journal_note_reason(attempt, error.text);
    }
    return false;
}

/* The host that a client meant, when it connected to this address of the jail. */
static Host find_meant_host(const ProxyServer *server, Host dialled) {
    Host named = {.name = "localhost", dialled.port};
    if (text_equal(dialled.name, "127.0.0.1") || text_equal(dialled.name, "::1"))
        return policy_check_host(&server->shared.journal->plan.policy, &named, NULL) == 0 ? named
                                                                                          : dialled;
    return name_server_find(&server->names, dialled.address, named.name) ? named : dialled;
}

static void on_accept(struct evconnlistener *listener, int fd, UNUSED struct sockaddr *peer,
                      UNUSED int peer_size, void *context) {
    ProxyServer *server = context;
    if (++server->open_count == OPEN_LINKS_MAX)
        evconnlistener_disable(listener);
    Host dialled = host_of_socket(fd);
    Host meant = find_meant_host(server, dialled);
    bool is_steered =
        dialled.port != server->own.port || !text_equal(dialled.name, server->own.name);
    link_open(&server->shared, fd, add_attempt(server), is_steered ? &meant : NULL);
}

static void on_link_closed(void *context) {
    ProxyServer *server = context;
    if (server->open_count-- == OPEN_LINKS_MAX && server->listener)
        evconnlistener_enable(server->listener);
}

int server_listen(ProxyServer *server) {
    LinkContext *shared = &server->shared;
    shared->on_closed = on_link_closed;
    shared->owner = server;
    server->own = host_of_socket(PROXY_LISTENER_FD);
    server->listener = evconnlistener_new(shared->base, on_accept, server, 0, 0, PROXY_LISTENER_FD);
    if (!server->listener)
        return -ENOMEM;
    server->names = (NameServer){may_look_up, server};
    return shared->journal->plan.serves_names
               ? name_server_start(&server->names, shared->base, PROXY_RESOLVER_FD)
               : 0;
}
