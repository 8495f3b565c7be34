/* Whatever arrives, a server is sent one head, whose one Host header is the checked host. */
#include <assert.h>
#include <string.h>

#include "worker/egress/http.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_head(const Buffer *head, const RequestHead *request) {
    char name[HOST_TEXT_SIZE];
    host_format(&request->host, request->is_https ? HTTPS_PORT : HTTP_PORT, name);
    AUTO(free) char *expected = xasprintf("\nHost: %s\r\n", name);
    const char *found = strcasestr(head->data, "\nhost:");
    assert(found && strncmp(found, expected, strlen(expected)) == 0);
    assert(!strcasestr(found + 1, "\nhost:"));
    assert(strstr(head->data, "\r\n\r\n") == head->data + head->size - 4);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Bytes in = {(const char *)data, size};
    AUTO(buffer_clear) Buffer out = {0};
    bool is_final;
    assert(http_read_response(in, &is_final, &out) <= (ssize_t)size);
    const Host *tunnels[] = {NULL, &(Host){"tunnel.test", HTTP_PORT}};
    for (size_t i = 0; i < COUNT_OF(tunnels); i++) {
        RequestHead request;
        out.size = 0;
        ssize_t used = http_read_request(in, tunnels[i], &request, &out, NULL);
        if (used <= 0 || request.is_connect)
            continue;
        check_head(&out, &request);
        for (Bytes rest = in; used > 0; used = http_read_body(rest, &request.body, &out)) {
            assert((size_t)used <= rest.size);
            rest = (Bytes){rest.data + used, rest.size - (size_t)used};
        }
    }
    return 0;
}
