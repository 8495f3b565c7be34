#include "producer-cli/gateway/http/listener.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>

#include "common/base/units.h"
#include "worker/egress/host.h"

DEFINE_AUTO(struct addrinfo, freeaddrinfo)

static bool is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

int listener_open(const char *address, bool loopback_only, Error *error) {
    const char *colon = strrchr(address, ':');
    const char *port = colon ? colon + 1 : address;
    bool bracketed = colon && address[0] == '[' && colon[-1] == ']';
    AUTO(free)
    char *host =
        colon ? xasprintf("%.*s", (int)(colon - address) - 2 * bracketed, address + bracketed)
              : xstrdup("127.0.0.1");
    int64_t number;
    AUTO(freeaddrinfo) struct addrinfo *found = NULL;
    if (integer_parse(port, &number, NULL) < 0 || number < 1 || number > UINT16_MAX ||
        getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return error_set(error, -EINVAL,
                         "--listen: \"%s\" is not an address; write 8080 for loopback, or "
                         "0.0.0.0:8080 for every interface",
                         address);
    if (loopback_only && !is_loopback(found->ai_addr))
        return error_set(error, -EPERM,
                         "--listen %s would let other machines run code: give --tenants FILE (see "
                         "'mayfly token'), or listen on loopback",
                         address);
    AUTO(close) int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* Probes find a caller whose machine has gone while it waited. */
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){60}, sizeof(int)) < 0 ||
        bind(fd, found->ai_addr, found->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_errno(error, "cannot listen on %s (choose another --listen)", address);
    return fd_take(&fd);
}

bool listener_is_own_name(const char *host) {
    HostRule rule;
    return host && !strpbrk(host, "*/") && host_rule_parse(host, &rule, NULL) == 0 &&
           host_rule_is_loopback(&rule);
}
