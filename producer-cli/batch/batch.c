#include "producer-cli/batch/batch.h"

#include <string.h>
#include <time.h>

#include "common/base/text.h"
#include "producer-cli/frame/command.h"
#include "producer-cli/input/jobs_file.h"
#include "producer-cli/input/large_data.h"

enum { PROBLEMS_SHOWN_MAX = 20 };

typedef struct Loader {
    Batch *batch;
    const BatchRequest *request;
    const char *file_name;
    bool is_container;
    LargeData large;
    Buffer encoded;
} Loader;

char *batch_name_new(void) {
    char stamp[32];
    time_t now = time(NULL);
    struct tm parts;
    strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", gmtime_r(&now, &parts));
    return xasprintf("%s-%.10s", stamp, random_id().hex);
}

static int add_place(const Loader *loader, size_t line, int code, Error *error) {
    return error_wrap(error, code, loader->is_container ? "%s: record %zu" : "%s:%zu",
                      loader->file_name, line);
}

static void name_batch(Batch *batch, const char *name) {
    batch->is_new = !name;
    batch->name = name ? xstrdup(name) : batch_name_new();
}

/* Returns NULL, or the reason for rejecting the job. */
static const char *check(Loader *loader, const JobEntry *entry, Error *problem) {
    Batch *batch = loader->batch;
    Job *job = entry->job;
    if (!batch->name)
        name_batch(batch, entry->valid ? job->batch : NULL);
    const char *own_batch = job->batch;
    job->batch = batch->name;
    if (!entry->valid)
        return "invalid_job";

    if (own_batch && !loader->request->name && !text_equal(own_batch, batch->name)) {
        error_set(problem, -EINVAL,
                  "batch: '%s' is not the first job's batch; a file is one batch, so split it or "
                  "pass --batch",
                  own_batch);
        return "invalid_job";
    }
    const IdEntry *earlier = id_table_find(&batch->ids, job->id);
    if (earlier) {
        error_set(problem, -EEXIST, "id: '%s' is also the id of %s %zu; give each job its own",
                  job->id, loader->is_container ? "record" : "the job on line",
                  (size_t)earlier->mark);
        return "id_conflict";
    }
    return large_data_pack(&loader->large, job, &loader->encoded, problem) < 0 ? "job_too_large"
                                                                               : NULL;
}

static int take_entry(Loader *loader, const JobEntry *entry, Error *error) {
    Batch *batch = loader->batch;
    const char *reason = check(loader, entry, error);
    if (!reason) {
        IdEntry *id = id_table_add(&batch->ids, entry->job->id, NULL);
        id->mark = entry->line;
        id->place = batch->jobs.size;
        return spool_add(&batch->jobs, buffer_bytes(&loader->encoded), error);
    }
    add_place(loader, entry->line, 0, error);
    batch->invalid++;
    if (!loader->request->keep_going) {
        if (batch->invalid <= PROBLEMS_SHOWN_MAX)
            say("%s", error->text);
        return 0;
    }
    AUTO(result_free) Result *result = result_new(entry->job);
    AUTO(buffer_clear) Buffer message = {0};
    utf8_append_lossy(&message, bytes_of(error->text));
    result_set(result, STATUS_REJECTED, reason, "%s", message.data);
    return spool_add_result(&batch->rejections, result, error);
}

static int read_entries(Loader *loader, FILE *file, Error *error) {
    AUTO(jobs_file_close) JobsFile *jobs = NULL;
    int r = jobs_file_open(&jobs, file, loader->request->defaults, error);
    if (r < 0)
        return error_wrap(error, r, "%s", loader->file_name);
    loader->is_container = jobs_file_is_container(jobs);

    JobEntry entry;
    while ((r = jobs_file_next(jobs, &entry, error)) > 0) {
        r = take_entry(loader, &entry, error);
        job_free(entry.job);
        if (r < 0)
            return r;
    }
    return r < 0 ? add_place(loader, entry.line, r, error) : 0;
}

/* A job checks the name for us, so that the rule stands in one place. */
static int check_name(const char *name, Error *error) {
    Job job = {.batch = name, .argv = {(const char *[]){"true"}, 1}};
    return job_validate(&job, error);
}

int batch_load(Batch *batch, const BatchRequest *request, Error *error) {
    int r = check_name(request->name, error);
    if (r < 0)
        return r;
    if (request->name)
        name_batch(batch, request->name);

    bool is_stdin = text_equal(request->path, "-");
    FILE *file = is_stdin ? stdin : fopen(request->path, "rbe");
    if (!file)
        return error_errno(error, "%s", request->path);
    if (is_stdin && isatty(STDIN_FILENO))
        say("reading jobs from the terminal; end them with Ctrl-D");
    Loader loader = {batch, request, is_stdin ? "stdin" : request->path,
                     .large = {request->settings}};
    r = read_entries(&loader, file, error);
    large_data_clear(&loader.large);
    buffer_clear(&loader.encoded);
    if (!is_stdin)
        fclose(file);

    size_t total = batch->ids.count + batch->invalid;
    if (r == 0 && total == 0)
        return error_set(error, -ENODATA, "%s has no jobs", loader.file_name);
    if (r == 0 && batch->invalid && !request->keep_going)
        return error_set(error, -EINVAL, "%zu of %zu jobs %s invalid, so nothing was sent%s",
                         batch->invalid, total, batch->invalid == 1 ? "is" : "are",
                         batch->ids.count ? "; --keep-going sends the rest" : "");
    return r;
}

void batch_clear(Batch *batch) {
    free(batch->name);
    spool_clear(&batch->jobs);
    spool_clear(&batch->rejections);
    id_table_clear(&batch->ids);
}
