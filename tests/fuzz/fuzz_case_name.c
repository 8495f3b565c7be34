/* Any path has a role or none, its case's name is no longer than it, and names have one order. */
#include <assert.h>
#include <string.h>

#include "producer-cli/client/input/case_name.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(arena_clear) Arena arena = {0};
    const char *path = arena_bytes(&arena, (Bytes){size ? (const char *)data : "", size}).data;
    CaseName name = case_name_of(path, &arena);
    if (name.role == CASE_NEITHER)
        return 0;
    assert(strlen(name.loose) <= strlen(name.close) && strlen(name.close) <= strlen(path));
    assert((case_name_compare(path, name.loose) < 0) == (case_name_compare(name.loose, path) > 0));
    return 0;
}
