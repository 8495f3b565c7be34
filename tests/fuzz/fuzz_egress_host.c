/* A host reads back as itself, and a name is never something that libc takes for an address. */
#include <arpa/inet.h>
#include <assert.h>
#include <string.h>

#include "worker/egress/host.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(arena_clear) Arena arena = {0};
    Bytes in = {(const char *)data, size};
    HostRule rule;
    Error error;
    int r = host_rule_parse(size ? arena_bytes(&arena, in).data : "", &rule, &error);
    assert(r < 0 || host_rule_covers(&rule, &rule));

    Host host;
    if (!host_parse(in, 80, &host))
        return 0;
    assert(r == 0 && host_rule_matches(&rule, &host));
    assert(host.is_address || !inet_aton(host.name, &(struct in_addr){0}));
    char text[HOST_TEXT_SIZE];
    host_format(&host, 0, text);
    Host again;
    assert(host_parse(bytes_of(text), 0, &again));
    assert(again.port == host.port && strcmp(again.name, host.name) == 0);
    return 0;
}
