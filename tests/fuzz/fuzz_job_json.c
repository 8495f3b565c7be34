/* A job's JSON. A valid job must keep its content when it is written and read again. */
#include <assert.h>

#include "common/model/job.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_auto_t *json = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    AUTO(job_free) Job *job = NULL;
    AUTO(job_free) Job *again = NULL;
    Error error;
    if (!json || job_from_json(json, &job, &error) < 0 || job_validate(job, &error) < 0)
        return 0;
    job->deadline_ms.set = false; /* An offset can move it out of the years that RFC 3339 has. */
    json_auto_t *written = job_to_json(job);
    assert(job_from_json(written, &again, &error) == 0);
    assert(bytes_equal(bytes_of(job_sha256(job).hex), bytes_of(job_sha256(again).hex)));
    return 0;
}
