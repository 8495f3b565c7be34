/*
 * The DNS queries that a job sends, and their answers. No I/O.
 *
 * libevent has a DNS server, but a malformed query can crash it.
 */
#pragma once

#include "worker/egress/host.h"

enum { DNS_MESSAGE_SIZE_MAX = 512, DNS_TYPE_A = 1, DNS_TYPE_PTR = 12 };

typedef enum DnsCode { DNS_CODE_OK = 0, DNS_CODE_FAILURE = 2, DNS_CODE_NO_SUCH_NAME = 3 } DnsCode;

typedef struct DnsQuery {
    Bytes text; /* The header and the one question, with which an answer starts too. */
    Host host;  /* With port 0. Its name is empty if what was asked for is not a host's name. */
    uint16_t type;
} DnsQuery;

/* False unless `message` is a plain query with one question. */
bool dns_read_query(Bytes message, DnsQuery *query);
/* `address` is in network order, or 0 for an answer that holds none. Returns the size. */
size_t dns_write_answer(const DnsQuery *query, DnsCode code, in_addr_t address,
                        char answer[DNS_MESSAGE_SIZE_MAX]);
