/* Whatever an archive says, the list of files stays inside scratch and within its size. */
#include <assert.h>
#include <string.h>

#include "worker/run/files/snapshot.h"

enum { MAX_BYTES = 1 << 20 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(arena_clear) Arena arena = {0};
    JailFiles files = {0};
    *LIST_ADD(&arena, &files) = (JailFile){.path = "src/main.py"};
    if (snapshot_parse((Bytes){(const char *)data, size}, MAX_BYTES, &arena, &files, NULL) < 0)
        return 0;
    size_t total = 0;
    FOR_EACH (file, files) {
        const char *wrapped = arena_printf(&arena, "/%s/", file->path);
        assert(!strstr(wrapped, "/../") && !strstr(wrapped, "/./") && !strstr(wrapped, "//"));
        for (const JailFile *other = files.items; other < file; other++)
            assert(strcmp(other->path, file->path) != 0);
        if (file->kind == JAIL_FILE_REGULAR)
            total += arena_bytes(&arena, file->content).size;
    }
    assert(total <= MAX_BYTES);
    return 0;
}
