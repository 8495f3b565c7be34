#include "producer-cli/client/batch/batch.h"

#include <string.h>
#include <time.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "producer-cli/client/input/jobs_file.h"
#include "producer-cli/client/input/large_data.h"

enum { PROBLEMS_SHOWN_MAX = 20 };

typedef struct Loader {
    Batches *batches;
    const BatchRequest *request;
    const char *file_name;
    bool is_container;
    LargeData large;
    Buffer encoded;
    size_t valid;
    size_t invalid;
} Loader;

char *batch_name_new(void) {
    char stamp[32];
    time_t now = time(NULL);
    struct tm parts;
    strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", gmtime_r(&now, &parts));
    return xasprintf("%s-%.10s", stamp, random_id().hex);
}

int job_prepare(Job *job, const Settings *settings, Error *error) {
    if (!job->id)
        job->id = arena_printf(&job->arena, "%.16s", random_id().hex);
    if (!job->batch) {
        AUTO(free) char *name = batch_name_new();
        job->batch = arena_text(&job->arena, name);
    }
    AUTO(large_data_clear) LargeData large = {.settings = settings};
    AUTO(buffer_clear) Buffer encoded = {0};
    int r = job_validate(job, error);
    return r < 0 ? r : large_data_pack(&large, job, &encoded, error);
}

static int add_place(const Loader *loader, size_t line, int code, Error *error) {
    return error_wrap(error, code, loader->is_container ? "%s: record %zu" : "%s:%zu",
                      loader->file_name, line);
}

/* A job checks the name for us, so that the rule stands in one place. */
static int check_name(const char *name, Error *error) {
    Job job = {.batch = name, .argv = {(const char *[]){"true"}, 1}};
    return job_validate(&job, error);
}

/* NULL if there is no room for another. */
static Batch *batch_for(const Loader *loader, const JobEntry *entry) {
    const char *name = loader->request->name;
    if (!name && (entry->valid || check_name(entry->job->batch, NULL) == 0))
        name = entry->job->batch;
    Batches *batches = loader->batches;
    for (Batch *batch = batches->items; batch < batches->items + batches->count; batch++)
        if (name ? text_equal(name, batch->name) : batch->is_new)
            return batch;
    if (batches->count == BATCHES_MAX)
        return NULL;
    batches->items[batches->count] = (Batch){name ? xstrdup(name) : batch_name_new(), !name};
    return &batches->items[batches->count++];
}

/* `problem` says what is wrong with the job. */
static int reject(Loader *loader, Batch *batch, const JobEntry *entry, const char *reason,
                  Error *problem) {
    add_place(loader, entry->line, 0, problem);
    batch->invalid++;
    loader->invalid++;
    if (!loader->request->keep_going) {
        if (loader->invalid <= PROBLEMS_SHOWN_MAX)
            say("%s", problem->text);
        return 0;
    }
    AUTO(result_free) Result *result = result_new(entry->job);
    AUTO(buffer_clear) Buffer message = {0};
    utf8_append_lossy(&message, bytes_of(problem->text));
    result_set(result, STATUS_REJECTED, reason, "%s", message.data);
    return spool_add_result(&batch->rejections, result, problem);
}

static int take_entry(Loader *loader, const JobEntry *entry, Error *error) {
    Job *job = entry->job;
    Batch *batch = batch_for(loader, entry);
    if (!batch) {
        error_set(error, 0, "batch: a file holds at most %d; split it, or pass --batch",
                  BATCHES_MAX);
        return add_place(loader, entry->line, -E2BIG, error);
    }
    job->batch = batch->name;
    if (!entry->valid)
        return reject(loader, batch, entry, "invalid_job", error);

    int r = large_data_pack(&loader->large, job, &loader->encoded, error);
    if (r == -EMSGSIZE)
        return reject(loader, batch, entry, "job_too_large", error);
    if (r < 0)
        return add_place(loader, entry->line, r, error);
    bool added;
    IdEntry *id = id_table_add(&batch->ids, job->id, &added);
    if (!added) {
        error_set(error, 0, "id: '%s' is also the id of %s %zu; give each job its own", job->id,
                  loader->is_container ? "record" : "the job on line", (size_t)id->mark);
        return reject(loader, batch, entry, "id_conflict", error);
    }
    if (!batch->first_id)
        batch->first_id = xstrdup(job->id);
    id->mark = (uint32_t)entry->line;
    id->place = batch->jobs.size;
    loader->valid++;
    return spool_add(&batch->jobs, buffer_bytes(&loader->encoded), error);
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

int batches_load(Batches *batches, const BatchRequest *request, Error *error) {
    int r = check_name(request->name, error);
    if (r < 0)
        return r;
    bool is_stdin = text_equal(request->path, "-");
    FILE *file = is_stdin ? stdin : fopen(request->path, "rbe");
    if (!file)
        return error_errno(error, "%s", request->path);
    if (is_stdin && isatty(STDIN_FILENO))
        say("reading jobs from the terminal; end them with Ctrl-D");
    Loader loader = {batches, request, is_stdin ? "stdin" : request->path,
                     .large = {request->settings}};
    r = read_entries(&loader, file, error);
    large_data_clear(&loader.large);
    buffer_clear(&loader.encoded);
    if (!is_stdin)
        fclose(file);

    if (r == 0 && batches->count == 0)
        return error_set(error, -ENODATA, "%s has no jobs", loader.file_name);
    if (r == 0 && loader.invalid && !request->keep_going)
        return error_set(error, -EINVAL, "%zu of %zu jobs %s invalid, so nothing was sent%s",
                         loader.invalid, loader.valid + loader.invalid,
                         loader.invalid == 1 ? "is" : "are",
                         loader.valid ? "; --keep-going sends the rest" : "");
    return r;
}

void batches_clear(Batches *batches) {
    for (Batch *batch = batches->items; batch < batches->items + batches->count; batch++) {
        free(batch->name);
        free(batch->first_id);
        spool_clear(&batch->jobs);
        spool_clear(&batch->rejections);
        id_table_clear(&batch->ids);
    }
}
