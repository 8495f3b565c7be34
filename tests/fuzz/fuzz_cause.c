/* Whatever a program or a compiler prints, the cause of its failure has a name, in UTF-8. */
#include <assert.h>

#include "common/base/text.h"
#include "producer-cli/client/report/cause.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    RunResult run = {STATUS_FAILED, .err = {{(const char *)data, size}}};
    Result result = {.run = run, .build = &run};
    result.run.status = size % 2 ? STATUS_FAILED : STATUS_BUILD_FAILED;
    FailureCause cause = failure_cause_of(&result);
    assert(cause.name[0] && utf8_is_valid(bytes_of(cause.name)));
    assert(utf8_is_valid(bytes_of(cause.example)));
    return 0;
}
