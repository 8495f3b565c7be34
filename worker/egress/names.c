#include "worker/egress/names.h"

#include <stdio.h>

#include "common/base/text.h"
#include "worker/egress/dns.h"
#include "worker/jail/protocol/network.h"

enum { FIRST_ADDRESS = JAIL_RESOLVER_ADDRESS + 1, NAMES_MAX = 20000 };

/* Returns the name's address in network order, or 0 if there is no room for one more. */
static in_addr_t assign_address(NameServer *server, const char *name) {
    uint32_t index = 0;
    while (index < server->names.count && !text_equal(server->names.items[index], name))
        index++;
    if (index == NAMES_MAX)
        return 0;
    if (index == server->names.count)
        *LIST_ADD(&server->arena, &server->names) = arena_text(&server->arena, name);
    return htonl(FIRST_ADDRESS + index);
}

/* An allowed name has one IPv4 address, and no record of another type. */
static DnsCode look_up(NameServer *server, const DnsQuery *query, in_addr_t *address) {
    /* Libraries ask for the names of addresses by themselves, which is no attempt to get out. */
    if (query->type == DNS_TYPE_PTR || !query->host.name[0] ||
        !server->is_allowed(&query->host, server->context))
        return DNS_CODE_NO_SUCH_NAME;
    if (query->type != DNS_TYPE_A)
        return DNS_CODE_OK;
    *address = assign_address(server, query->host.name);
    return *address ? DNS_CODE_OK : DNS_CODE_FAILURE;
}

static void on_query(int socket, UNUSED short what, void *server) {
    char message[DNS_MESSAGE_SIZE_MAX], answer[DNS_MESSAGE_SIZE_MAX];
    struct sockaddr client;
    socklen_t client_size = sizeof client;
    ssize_t size = recvfrom(socket, message, sizeof message, 0, &client, &client_size);
    DnsQuery query;
    if (size < 0 || !dns_read_query((Bytes){message, (size_t)size}, &query))
        return;
    in_addr_t address = 0;
    DnsCode code = look_up(server, &query, &address);
    sendto(socket, answer, dns_write_answer(&query, code, address, answer), 0, &client,
           client_size);
}

int name_server_start(NameServer *server, struct event_base *base, int socket) {
    server->readable = event_new(base, socket, EV_READ | EV_PERSIST, on_query, server);
    return server->readable && event_add(server->readable, NULL) == 0 ? 0 : -ENOMEM;
}

bool name_server_find(const NameServer *server, Address address, char name[HOST_NAME_SIZE]) {
    struct sockaddr_storage target;
    address_to_socket(address, 0, &target);
    uint32_t index = ntohl(((struct sockaddr_in *)&target)->sin_addr.s_addr) - FIRST_ADDRESS;
    if (target.ss_family != AF_INET || index >= server->names.count)
        return false;
    snprintf(name, HOST_NAME_SIZE, "%s", server->names.items[index]);
    return true;
}
