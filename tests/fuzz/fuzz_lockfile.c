/* No lockfile crashes its reader, and what the npm reader wrote it accepts again. */
#include <assert.h>

#include "worker/run/packages/lockfile.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(buffer_clear) Buffer lock = {0};
    AUTO(buffer_clear) Buffer other = {0};
    const char *text = arena_bytes(&arena, (Bytes){size ? (const char *)data : "", size}).data;
    lockfile_clean_pip(text, &other, NULL);
    if (lockfile_clean_npm(text, &lock, &other, NULL) == 0) {
        int code = lockfile_clean_npm(lock.data, &other, &other, NULL);
        assert(code == 0);
    }
    return 0;
}
