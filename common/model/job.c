#include "common/model/job.h"

#include <string.h>

#include "common/model/shape.h"

Job *job_new(void) {
    return xcalloc(1, sizeof(Job));
}

Job *job_copy(const Job *job) {
    Job *copy = job_new();
    shape_copy(&job_shape, copy, job, &copy->arena);
    return copy;
}

void job_free(Job *job) {
    if (!job)
        return;
    arena_clear(&job->arena);
    free(job);
}

bool job_judges_case(const Job *job, const JobCase *test) {
    return job->checker.language || content_is_set(test->expected_stdout) ||
           content_is_set(test->expected);
}

int job_max_attempts(const Job *job) {
    /* A job that can reach the network may have had an effect, so it is not repeated unasked. */
    return (int)long_or(job->max_attempts, job->allow_hosts.count || job->episode ? 1 : 3);
}

static bool is_content(const char *field) {
    static const char *others[] = {"id", "batch", "labels", "lane", "deadline_ms", "replay_of"};
    return !strings_contain((Strings){others, COUNT_OF(others)}, field);
}

Sha256 job_sha256(const Job *job) {
    return shape_sha256(&job_shape, job, is_content);
}

static int larger_first(const void *a, const void *b) {
    size_t first = (*(Content *const *)a)->bytes.size;
    size_t second = (*(Content *const *)b)->bytes.size;
    return (first < second) - (first > second);
}

static void add_files(Job *job, JobInputs *inputs, JobFiles files) {
    FOR_EACH (file, files)
        *LIST_ADD(&job->arena, inputs) = &file->content;
}

JobInputs job_inputs_largest_first(Job *job) {
    JobInputs inputs = {0};
    *LIST_ADD(&job->arena, &inputs) = &job->input;
    add_files(job, &inputs, job->files);
    add_files(job, &inputs, job->checker.files);
    FOR_EACH (item, job->cases) {
        *LIST_ADD(&job->arena, &inputs) = &item->input;
        *LIST_ADD(&job->arena, &inputs) = &item->expected_stdout;
        *LIST_ADD(&job->arena, &inputs) = &item->call;
        *LIST_ADD(&job->arena, &inputs) = &item->expected;
        add_files(job, &inputs, item->files);
    }
    qsort(inputs.items, inputs.count, sizeof(Content *), larger_first);
    return inputs;
}

char *job_name(const char *batch, const char *id) {
    return xasprintf("%zu:%s:%s", strlen(batch), batch, id);
}
