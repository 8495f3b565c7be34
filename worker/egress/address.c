#include "worker/egress/address.h"

#include <arpa/inet.h>
#include <string.h>

#include "common/base/scope.h"

#define IPV4(a, b, c, d, bits)                                                                     \
    {{[10] = 0xff, 0xff, (a), (b), (c), (d)}}, ADDRESS_IPV4_PREFIX_BITS + (bits)

enum { IPV4_OFFSET = 12 };

/* From IANA's special-purpose address registries. The first match counts. */
static const struct {
    Address range;
    unsigned bits;
    const char *restriction;
} ranges[] = {
    {IPV4(0, 0, 0, 0, 8), "loopback"}, /* Linux takes 0.0.0.0 to mean this host. */
    {IPV4(10, 0, 0, 0, 8), "private"},
    {IPV4(100, 64, 0, 0, 10), "private"},
    {IPV4(127, 0, 0, 0, 8), "loopback"},
    {IPV4(168, 63, 129, 16, 32), "private"}, /* Azure's host agent, in public address space. */
    {IPV4(169, 254, 0, 0, 16), "link-local"},
    {IPV4(172, 16, 0, 0, 12), "private"},
    {IPV4(192, 0, 0, 0, 24), "reserved"},
    {IPV4(192, 0, 2, 0, 24), "reserved"},
    {IPV4(192, 88, 99, 0, 24), "reserved"},
    {IPV4(192, 168, 0, 0, 16), "private"},
    {IPV4(198, 18, 0, 0, 15), "reserved"},
    {IPV4(198, 51, 100, 0, 24), "reserved"},
    {IPV4(203, 0, 113, 0, 24), "reserved"},
    {IPV4(224, 0, 0, 0, 4), "multicast"},
    {IPV4(240, 0, 0, 0, 4), "reserved"},
    {IPV4(0, 0, 0, 0, 0), NULL},
    {{{0}}, 127, "loopback"},
    {{{0xfc}}, 7, "private"},
    {{{0xfe, 0x80}}, 10, "link-local"},
    {{{0xff}}, 8, "multicast"},
    {{{0x20, 0x01}}, 23, "reserved"}, /* Includes Teredo, which wraps any IPv4 address. */
    {{{0x20, 0x01, 0x0d, 0xb8}}, 32, "reserved"},
    {{{0x20, 0x02}}, 16, "reserved"}, /* 6to4, likewise. */
    {{{0x3f, 0xff}}, 20, "reserved"},
    {{{0x20}}, 3, NULL},
};

static Address from_ipv4(const void *four_bytes) {
    Address address = {{[10] = 0xff, 0xff}};
    memcpy(address.bytes + IPV4_OFFSET, four_bytes, 4);
    return address;
}

static bool is_ipv4(Address address) {
    return address_in_range(address, (Address){{[10] = 0xff, 0xff}}, ADDRESS_IPV4_PREFIX_BITS);
}

bool address_parse(const char *text, Address *address) {
    struct in_addr ipv4;
    if (inet_pton(AF_INET, text, &ipv4) != 1)
        return inet_pton(AF_INET6, text, address->bytes) == 1;
    *address = from_ipv4(&ipv4);
    return true;
}

void address_format(Address address, char text[INET6_ADDRSTRLEN]) {
    if (is_ipv4(address))
        inet_ntop(AF_INET, address.bytes + IPV4_OFFSET, text, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET6, address.bytes, text, INET6_ADDRSTRLEN);
}

bool address_from_socket(const struct sockaddr *socket_address, Address *address) {
    if (socket_address->sa_family == AF_INET)
        *address = from_ipv4(&((const struct sockaddr_in *)socket_address)->sin_addr);
    else if (socket_address->sa_family == AF_INET6)
        memcpy(address, &((const struct sockaddr_in6 *)socket_address)->sin6_addr, sizeof *address);
    else
        return false;
    return true;
}

socklen_t address_to_socket(Address address, uint16_t port, struct sockaddr_storage *out) {
    if (is_ipv4(address)) {
        struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&ipv4.sin_addr, address.bytes + IPV4_OFFSET, sizeof ipv4.sin_addr);
        memcpy(out, &ipv4, sizeof ipv4);
        return sizeof ipv4;
    }
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&ipv6.sin6_addr, address.bytes, sizeof ipv6.sin6_addr);
    memcpy(out, &ipv6, sizeof ipv6);
    return sizeof ipv6;
}

bool address_in_range(Address address, Address range, unsigned bits) {
    unsigned whole = bits / 8;
    unsigned rest = bits % 8;
    return memcmp(address.bytes, range.bytes, whole) == 0 &&
           (rest == 0 || (address.bytes[whole] ^ range.bytes[whole]) >> (8 - rest) == 0);
}

const char *address_restriction(Address address) {
    /* A NAT64 gateway delivers to the IPv4 address in the last four bytes. */
    if (address_in_range(address, (Address){{0x00, 0x64, 0xff, 0x9b}}, ADDRESS_IPV4_PREFIX_BITS))
        address = from_ipv4(address.bytes + IPV4_OFFSET);
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (address_in_range(address, ranges[i].range, ranges[i].bits))
            return ranges[i].restriction;
    return "reserved";
}

bool address_is_loopback(Address address) {
    const char *restriction = address_restriction(address);
    return restriction && strcmp(restriction, "loopback") == 0;
}
