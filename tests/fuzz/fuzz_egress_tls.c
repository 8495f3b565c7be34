/* No hello passes for two different names. */
#include <assert.h>

#include "worker/egress/tls.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Bytes stream = {(const char *)data, size};
    Error error;
    int first = tls_check_hello(stream, &(Host){"a.test", 443}, &error);
    int second = tls_check_hello(stream, &(Host){"b.test", 443}, &error);
    assert(first < 0 || second < 0);
    return 0;
}
