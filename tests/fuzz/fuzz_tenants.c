/* A tenants file. */
#include <assert.h>

#include "common/base/text.h"
#include "producer-cli/gateway/core/tenants.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Tenants tenants = {0};
    if (tenants_parse(&tenants, (Bytes){size ? (const char *)data : "", size}, &(Error){0}) == 0) {
        FOR_EACH (tenant, tenants.all) {
            const char *stored = tenant_batch(tenant, "a/b", &tenants.arena);
            FOR_EACH (other, tenants.all)
                assert(text_equal(tenant_own_batch(other, stored), other == tenant ? "a/b" : NULL));
        }
    }
    arena_clear(&tenants.arena);
    return 0;
}
