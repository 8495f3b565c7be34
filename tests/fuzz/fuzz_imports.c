/* A job's Python code, in which the worker looks for imports. */
#include <assert.h>
#include <string.h>

#include "worker/run/cases/warmth.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *library = warmth_library((Bytes){(const char *)data, size});
    assert(!library || memmem(data, size, library, strlen(library)));
    return 0;
}
