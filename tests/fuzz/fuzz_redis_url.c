#include <assert.h>

#include "common/redis/url.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(arena_clear) Arena arena = {0};
    RedisUrl url;
    const char *text = arena_bytes(&arena, (Bytes){size ? (const char *)data : "", size}).data;
    if (redis_url_parse(text, &arena, &url, NULL) == 0)
        assert(url.name && (url.socket_path || (url.primary && url.sentinels.count) ||
                            (url.host && url.port > 0)));
    return 0;
}
