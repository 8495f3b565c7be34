#include "worker/egress/dns.h"

#include <arpa/nameser.h>
#include <string.h>

/* The header's bytes, and their bits. */
enum { AT_FLAGS = 2, AT_CODE = 3, AT_QUESTIONS = 4, AT_ANSWERS = 6 };
enum { IS_ANSWER = 0x80, OPCODE = 0x78, IS_AUTHORITATIVE = 0x04, CAN_RECURSE = 0x80 };

/* A record's start: the question's name, type A, class IN, 4,096 s to live, and four bytes. */
static const uint8_t record[] = {0xc0, NS_HFIXEDSZ, 0, 1, 0, 1, 0, 0, 0x10, 0, 0, 4};

static uint16_t read_number(const uint8_t *at) {
    return (uint16_t)(at[0] << 8 | at[1]);
}

bool dns_read_query(Bytes message, DnsQuery *query) {
    const uint8_t *in = (const uint8_t *)message.data;
    if (message.size < NS_HFIXEDSZ || in[AT_FLAGS] & (IS_ANSWER | OPCODE) ||
        read_number(in + AT_QUESTIONS) != 1)
        return false;
    /* Each label's length becomes a dot. The only name in a message has nothing to point to. */
    char name[NS_MAXCDNAME];
    size_t size = 0;
    const uint8_t *labels = in + NS_HFIXEDSZ;
    size_t room = message.size - NS_HFIXEDSZ;
    while (size < room && labels[size]) {
        size_t end = size + 1 + labels[size];
        if (labels[size] > NS_MAXLABEL || end > room || end >= sizeof name)
            return false;
        memcpy(name + size, labels + size, end - size);
        name[size] = '.';
        size = end;
    }
    if (size + 1 + NS_QFIXEDSZ > room)
        return false;
    *query = (DnsQuery){{message.data, NS_HFIXEDSZ + size + 1 + NS_QFIXEDSZ},
                        .type = read_number(labels + size + 1)};
    Host host;
    if (size > 0 && !memchr(name, ':', size) && host_parse((Bytes){name + 1, size - 1}, 1, &host) &&
        !host.is_address)
        memcpy(query->host.name, host.name, sizeof host.name);
    return true;
}

size_t dns_write_answer(const DnsQuery *query, DnsCode code, in_addr_t address,
                        char answer[DNS_MESSAGE_SIZE_MAX]) {
    uint8_t *out = memcpy(answer, query->text.data, query->text.size);
    out[AT_FLAGS] |= IS_ANSWER | IS_AUTHORITATIVE;
    out[AT_CODE] = (uint8_t)(CAN_RECURSE | code);
    memset(out + AT_ANSWERS, 0, NS_HFIXEDSZ - AT_ANSWERS);
    if (!address)
        return query->text.size;
    out[AT_ANSWERS + 1] = 1;
    memcpy(mempcpy(out + query->text.size, record, sizeof record), &address, sizeof address);
    return query->text.size + sizeof record + sizeof address;
}
