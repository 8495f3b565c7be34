/* A partition's notes, and a cancellation record. Notes that decode must survive a round trip. */
#include <assert.h>

#include "common/kafka/cancellation.h"
#include "common/kafka/mark.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Bytes input = {(const char *)data, size};
    Notes read, again;
    notes_decode(&read, input);
    AUTO(buffer_clear) Buffer text = {0};
    notes_encode(&read, &text);
    notes_decode(&again, buffer_bytes(&text));
    assert(text.size <= LEDGER_METADATA_MAX && again.count <= read.count);
    assert(again.witness.offset == read.witness.offset);
    for (size_t i = 0; i < again.count; i++)
        assert(again.jobs[i].offset == read.jobs[i].offset);

    AUTO(arena_clear) Arena arena = {0};
    Cancellations all = cancellations_parse(input, &arena);
    FOR_EACH (one, all)
        assert((one->batch || one->id) && one->ends.count);
    return 0;
}
