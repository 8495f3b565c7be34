/* No reply crashes the reader of keys, or puts a line break into a header. */
#include <assert.h>
#include <string.h>

#include "common/store/blob/s3_keys.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(arena_clear) Arena arena = {0};
    const char *text = arena_bytes(&arena, (Bytes){size ? (const char *)data : "", size}).data;
    S3Keys keys;
    if (s3_keys_parse(text, &arena, &keys))
        assert(!strpbrk(keys.token, "\r\n"));
    return 0;
}
