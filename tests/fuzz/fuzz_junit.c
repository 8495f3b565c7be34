/* A JUnit report, which a job wrote. */
#include <assert.h>
#include <string.h>

#include "worker/run/judge/junit.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(arena_clear) Arena arena = {0};
    TestResults tests = {0};
    Pair secret = {"KEY", "abc"};
    junit_parse((Bytes){(const char *)data, size}, (Pairs){&secret, 1}, &arena, &tests,
                &(Error){0});
    FOR_EACH (test, tests)
        assert(!strstr(test->name, "abc") && !(test->message && strstr(test->message, "abc")));
    return 0;
}
