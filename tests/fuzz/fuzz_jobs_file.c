/* The reader of jobs files: encodings, layouts, recovery after a broken line, and containers. */
#include <assert.h>

#include "producer-cli/client/input/jobs_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    FILE *file = fmemopen((void *)data, size, "rb");
    if (!file)
        return 0;
    AUTO(jobs_file_close) JobsFile *jobs = NULL;
    Error error;
    if (jobs_file_open(&jobs, file, NULL, &error) == 0) {
        JobEntry entry;
        for (size_t count = 1; jobs_file_next(jobs, &entry, &error) > 0; count++) {
            assert(entry.job->id && entry.line > 0);
            assert(entry.valid || error.text[0]);
            assert(count <= size || jobs_file_is_container(jobs)); /* It always moves on. */
            job_free(entry.job);
        }
    }
    fclose(file);
    return 0;
}
