/* Any query is refused, or names a host in its one spelling and gets an answer that fits. */
#include <assert.h>
#include <string.h>

#include "worker/egress/dns.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    DnsQuery query;
    if (!dns_read_query((Bytes){(const char *)data, size}, &query))
        return 0;
    assert(query.text.size <= size && query.host.port == 0);
    Host again;
    assert(!query.host.name[0] || (host_parse(bytes_of(query.host.name), 1, &again) &&
                                   !again.is_address && strcmp(again.name, query.host.name) == 0));
    char answer[DNS_MESSAGE_SIZE_MAX];
    size_t answer_size = dns_write_answer(&query, DNS_CODE_OK, 1, answer);
    assert(answer_size <= sizeof answer && memcmp(answer, data, 2) == 0);
    assert(!dns_read_query((Bytes){answer, answer_size}, &query)); /* Or it would answer itself. */
    return 0;
}
