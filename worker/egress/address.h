/* IP addresses, and which of them belong to the public internet. No I/O. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

/* IPv4 is held as ::ffff:a.b.c.d, so that an address has one form however it was spelled. */
typedef struct Address {
    uint8_t bytes[16];
} Address;

enum { ADDRESS_BITS = 128, ADDRESS_IPV4_PREFIX_BITS = 96 };

/* Accepts four decimal parts, or IPv6 without brackets or a zone. */
bool address_parse(const char *text, Address *address);
void address_format(Address address, char text[INET6_ADDRSTRLEN]);

/* False for a family other than IPv4 and IPv6. */
bool address_from_socket(const struct sockaddr *socket_address, Address *address);
socklen_t address_to_socket(Address address, uint16_t port, struct sockaddr_storage *out);

/* Whether the first `bits` bits agree. */
bool address_in_range(Address address, Address range, unsigned bits);

/* NULL for a public address. Otherwise what it is, such as "loopback" or "link-local". */
const char *address_restriction(Address address);
bool address_is_loopback(Address address);
