/* A Judge0 submission, or else the zip archive inside one. */
#include <assert.h>

#include "common/base/json_exact.h"
#include "producer-cli/gateway/judge0/report.h"
#include "producer-cli/gateway/judge0/submission.h"
#include "producer-cli/gateway/judge0/zip.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_zip(Bytes zip) {
    AUTO(job_free) Job *job = job_new();
    size_t total = 0;
    zip_add_files(zip, job, &(Error){0});
    FOR_EACH (file, job->files)
        total += file->content.bytes.size;
    assert(total <= ZIP_MAX_BYTES && job->files.count <= JOB_MAX_FILES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Bytes text = {size ? (const char *)data : "", size};
    json_auto_t *json = json_exact_load(text, 0, &(json_error_t){0});
    if (!json)
        read_zip(text);
    for (int base64 = 0; json && base64 < 2; base64++) {
        AUTO(job_free) Job *job = NULL;
        Error error;
        if (submission_to_job(json, base64, &job, &error) < 0)
            continue;
        assert(job_validate(job, &error) == 0 && !job->allow_hosts.count);
        AUTO(result_free) Result *result = result_new(job);
        json_auto_t *report =
            report_submission(job->id, &(Audit){.job = job, .result = result}, "*", true);
        assert(json_is_integer(json_object_get(report, "language_id")));
    }
    return 0;
}
