/* What is made of a program's output must not depend on how its writes were split. */
#include <assert.h>
#include <string.h>

#include "worker/run/judge/check.h"
#include "worker/run/step/capture.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static Bytes digest(Bytes expected, Bytes output, size_t piece, uint8_t choice, Arena *arena) {
    Pair secrets[] = {{"A", "abab"}, {"B", "bac"}};
    Capture capture = {.limit = 1 + 2 * (size_t)choice, .mask.secrets = {secrets, 2}};
    AUTO(check_clear) Check check = {choice & 0x80 ? "END" : NULL, .quotes = true};
    check_expect(&check, (CompareRules){(Compare)(choice % 4), 1e-3, .ignore_case = choice & 4},
                 expected);
    for (size_t at = 0; at < output.size; at += piece) {
        Bytes part = {output.data + at, output.size - at < piece ? output.size - at : piece};
        capture_feed(&capture, part);
        check_feed(&check, part);
    }
    bool truncated;
    Bytes kept = capture_finish(&capture, arena, &truncated);
    assert(kept.size <= capture.limit);
    assert(truncated || !memmem(kept.data, kept.size, "abab", 4));
    Mismatch mismatch = {0};
    check_finish(&check, &mismatch);
    assert(!mismatch.reason || check.marker || !bytes_equal(expected, output));
    return bytes_of(arena_printf(arena, "%s %s", mismatch.sentence.text, sha256_of(kept).hex));
}

/* Two bytes of choices, the expected output, '|', and the output. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *bar = size > 2 ? memchr(data + 2, '|', size - 2) : NULL;
    if (!bar)
        return 0;
    AUTO(arena_clear) Arena arena = {0};
    Bytes expected = {(const char *)data + 2, (size_t)(bar - data) - 2};
    Bytes output = {(const char *)bar + 1, size - expected.size - 3};
    Bytes whole = digest(expected, output, size, data[0], &arena);
    assert(bytes_equal(whole, digest(expected, output, 1 + (size_t)data[1], data[0], &arena)));
    return 0;
}
