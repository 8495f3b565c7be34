/*
 * Which of a jail's connections arrive at the proxy's listener. All of it happens on the jail's own
 * loopback, so none of it is policy: the proxy judges each connection that it gets.
 */
#pragma once

#include <stdint.h>

/* The proxy gives each allowed name an address in 127.77.0.0/16. It answers DNS at the first. */
#define JAIL_RESOLVER "127.77.0.1"
enum {
    JAIL_NAMES_RANGE = 0x7f4d0000,
    JAIL_NAMES_SIZE = 0x10000,
    JAIL_RESOLVER_ADDRESS = JAIL_NAMES_RANGE + 1,
    JAIL_LOOPBACK_PORTS_MAX = 64,
};

typedef struct JailNetwork {
    /* On these ports, the rest of the loopback leads to the proxy too. 0 ends the list. */
    uint16_t loopback_ports[JAIL_LOOPBACK_PORTS_MAX];
    uint8_t routes_addresses; /* So does every address beyond the loopback. */
} JailNetwork;
