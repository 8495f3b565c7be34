/* Whatever arrives, the login goes out only with one request that reads. */
#include <assert.h>
#include <string.h>

#include "worker/egress/http.h"
#include "worker/egress/login.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const IndexLogin login = {{"index.test", HTTP_PORT}, false, "/simple/", "Basic x"};
    AUTO(buffer_clear) Buffer head = {0};
    RequestHead request;
    if (http_read_request((Bytes){(const char *)data, size}, &login.host, &request, &head, NULL) >
            0 &&
        login_add(&login, &head)) {
        assert(strncmp(head.data, "GET /", 5) == 0 || strncmp(head.data, "HEAD /", 6) == 0);
        assert(strstr(head.data, "\r\n\r\n") == head.data + head.size - 4);
    }
    head.size = 0;
    buffer_append(&head, data, size);
    login_drop_cookies(&head);
    assert(!head.data || !strcasestr(head.data, "\nset-cookie:"));
    return 0;
}
