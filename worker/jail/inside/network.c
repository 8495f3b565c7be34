#include "worker/jail/inside/network.h"

#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include "worker/jail/must.h"

enum { SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC, DNS_PORT = 53, LOOPBACK_INDEX = 1 };

/* With SO_REUSEADDR, a job can bind 0.0.0.0 on the port of DNS or of a steered connection. */
static void bind_shared(int fd, const void *address, socklen_t size) {
    must(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), "share a port");
    must(bind(fd, address, size), "bind the proxy's port");
}

static int open_ipv4(int type, in_addr_t address, uint16_t port) {
    int fd = must(socket(AF_INET, type | SOCKET_FLAGS, 0), "make a socket");
    struct sockaddr_in local = {AF_INET, htons(port), {htonl(address)}};
    bind_shared(fd, &local, sizeof local);
    return fd;
}

/* Its address is 127.0.0.1 either way, but only an IPv6 socket can be handed IPv6 connections. */
static int open_listener(uint16_t port) {
    struct sockaddr_in6 local = {AF_INET6, htons(port),
                                 .sin6_addr.s6_addr = {[10] = 0xff, 0xff, 127, 0, 0, 1}};
    int fd = socket(AF_INET6, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (fd < 0)
        fd = open_ipv4(SOCK_STREAM, INADDR_LOOPBACK, port);
    else
        bind_shared(fd, &local, sizeof local);
    must(listen(fd, SOMAXCONN), "listen for the proxy");
    return fd;
}

/* "ip route add local default dev lo". A family that the host has switched off stays unrouted. */
static void route_to_loopback(uint8_t family) {
    const struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr device;
        int index;
    } request = {
        {sizeof request, RTM_NEWROUTE, NLM_F_REQUEST | NLM_F_CREATE},
        {family, .rtm_table = RT_TABLE_MAIN, RTPROT_STATIC, RT_SCOPE_HOST, RTN_LOCAL},
        {RTA_LENGTH(sizeof request.index), RTA_OIF},
        LOOPBACK_INDEX,
    };
    AUTO(close) int fd = socket(AF_NETLINK, SOCK_RAW | SOCKET_FLAGS, NETLINK_ROUTE);
    must(fd < 0 ? fd : send(fd, &request, sizeof request, 0), "route addresses to the proxy");
}

/* The steering lasts while init holds the keeper's answer, which it never closes. */
static bool steer_to(int listener, int keeper) {
    int sockets[2];
    must_pair(sockets); /* START may be waiting on the keeper's own socket. */
    AUTO(close) int answer = sockets[0];
    AUTO(close) int theirs = sockets[1];
    JailMessage request = jail_message(JAIL_MESSAGE_STEER);
    AUTO(close) int space = must(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC), "open /proc");
    request.fds[JAIL_SLOT_LISTENER] = listener;
    request.fds[JAIL_SLOT_NAMESPACES] = space;
    request.fds[JAIL_SLOT_OBJECT] = theirs;
    must_send(keeper, &request);
    return must_receive(answer, JAIL_MESSAGE_STEERED).fds[JAIL_SLOT_OBJECT] >= 0;
}

void network_open(const JailOpening *opening, int keeper, JailMessage *started) {
    started->fds[JAIL_SLOT_LISTENER] = open_listener(opening->proxy_port);
    if (!steer_to(started->fds[JAIL_SLOT_LISTENER], keeper))
        return;
    started->fds[JAIL_SLOT_RESOLVER] = open_ipv4(SOCK_DGRAM, JAIL_RESOLVER_ADDRESS, DNS_PORT);
    must(mount("/" NETWORK_RESOLV_CONF, "/etc/resolv.conf", NULL, MS_BIND, NULL), "enable DNS");
    must(mount("/" NETWORK_NSSWITCH_CONF, "/etc/nsswitch.conf", NULL, MS_BIND, NULL), "enable DNS");
    if (opening->network.routes_addresses) {
        route_to_loopback(AF_INET);
        route_to_loopback(AF_INET6);
    }
}
