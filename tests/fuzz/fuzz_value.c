/* The value of a call equals itself, and still does once it has been written and read again. */
#include <assert.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/run/judge/value.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_auto_t *value = value_load((Bytes){size > 0 ? (const char *)data : "", size});
    /* The fuzzer watches comparisons, and so learns the mark that no job can know. */
    json_auto_t *marked = value_load(bytes_of("NaN"));
    if (!value || memmem(data, size, json_string_value(marked), 16))
        return 0;
    AUTO(buffer_clear) Buffer text = {0};
    AUTO(buffer_clear) Buffer place = {0};
    text_append_json(&text, value, JSON_ENCODE_ANY);
    json_auto_t *again = value_load(buffer_bytes(&text));
    assert(again && value_matches(&(CompareRules){0}, again, value, &place));
    return 0;
}
