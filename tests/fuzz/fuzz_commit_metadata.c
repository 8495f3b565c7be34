/* A committed offset (eight bytes) and its metadata. What decodes must survive a round trip. */
#include <assert.h>
#include <string.h>

#include "common/kafka/ledger.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int64_t offset;
    if (size < sizeof offset)
        return 0;
    memcpy(&offset, data, sizeof offset);
    Bytes metadata = {(const char *)data + sizeof offset, size - sizeof offset};
    Ledger read, again;
    if (ledger_decode(&read, offset, metadata, NULL) < 0)
        return 0;

    AUTO(buffer_clear) Buffer encoded = {0};
    int64_t committed = ledger_encode(&read, &encoded);
    assert(committed == (offset > 0 ? offset : 0));
    int r = ledger_decode(&again, committed, buffer_bytes(&encoded), NULL);
    assert(r == 0 && ledger_backlog(&again, 0, read.next) == ledger_backlog(&read, 0, read.next));
    for (size_t i = 0; i < read.open_count; i++)
        assert(!ledger_is_finished(&again, read.open[i], (Flow){0}));
    return 0;
}
