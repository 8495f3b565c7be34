/*
 * Destinations, and the rules that allow them. A name is parsed once, here, into one spelling;
 * every check, the look-up and the Host header then use that spelling. No I/O.
 */
#pragma once

#include "common/base/error.h"
#include "common/base/memory.h"
#include "worker/egress/address.h"

enum { HOST_NAME_SIZE = 254, HOST_TEXT_SIZE = HOST_NAME_SIZE + sizeof "[]:65535" };

typedef struct Host {
    char name[HOST_NAME_SIZE]; /* In lower case with no final dot, or the address as text. */
    uint16_t port;
    bool is_address;
    Address address;
} Host;

/* Parses NAME, A.B.C.D or [IPV6], then ":PORT", which is required if `default_port` is 0. */
bool host_parse(Bytes text, uint16_t default_port, Host *host);
/* Writes what host_parse reads, and leaves the port out if it is `default_port`. */
void host_format(const Host *host, uint16_t default_port, char text[HOST_TEXT_SIZE]);

enum { RULE_PORTS_WEB = 0, RULE_PORTS_ALL = -1 };

typedef struct HostRule {
    enum { RULE_NAME, RULE_SUBDOMAINS, RULE_RANGE, RULE_ANY_HOST } kind;
    int port; /* Or RULE_PORTS_WEB, which is 80 and 443, or RULE_PORTS_ALL. */
    char name[HOST_NAME_SIZE];
    Address range;
    unsigned bits;
} HostRule;

/* Parses NAME, *.NAME, *, ADDRESS or ADDRESS/BITS, then an optional ":PORT" or ":*". */
int host_rule_parse(const char *text, HostRule *rule, Error *error);
/* A host with port 0 stands for its name alone, and matches whatever the rule's port is. */
bool host_rule_matches(const HostRule *rule, const Host *host);
/* Whether it is for localhost, or for loopback addresses alone. */
bool host_rule_is_loopback(const HostRule *rule);
/* Whether `outer` matches everything that `inner` does. */
bool host_rule_covers(const HostRule *outer, const HostRule *inner);
/* Whether some destination matches both. */
bool host_rule_overlaps(const HostRule *a, const HostRule *b);
