#include "producer-cli/client/input/jobs_file.h"

#include "common/avro/codec.h"
#include "common/avro/container.h"
#include "common/base/text.h"
#include "producer-cli/client/input/json_stream.h"

struct JobsFile {
    json_t *defaults;
    ContainerReader *container;
    size_t records;
    JsonStream json;
};

int jobs_file_open(JobsFile **out, FILE *file, json_t *defaults, Error *error) {
    AUTO(jobs_file_close) JobsFile *jobs = xcalloc(1, sizeof *jobs);
    jobs->defaults = json_object_size(defaults) ? defaults : NULL;

    /* A container begins with "Obj", and JSON never with 'O'. */
    bool is_container = ungetc(getc(file), file) == 'O';
    int r = is_container ? container_reader_new(file, &jobs->container, error)
                         : json_stream_open(&jobs->json, file, error);
    if (r < 0)
        return r;
    *out = TAKE(jobs);
    return 0;
}

void jobs_file_close(JobsFile *jobs) {
    if (jobs->container)
        container_reader_free(jobs->container);
    json_stream_close(&jobs->json);
    free(jobs);
}

bool jobs_file_is_container(const JobsFile *jobs) {
    return jobs->container != NULL;
}

/* Maps such as `limits` and `env` merge by name. The job's own value always wins. */
static void fill_in(json_t *object, json_t *defaults, bool merge_maps) {
    const char *name;
    json_t *fallback;
    json_object_foreach (defaults, name, fallback) {
        json_t *own = json_object_get(object, name);
        if (!own || json_is_null(own))
            json_object_set(object, name, fallback);
        else if (merge_maps && json_is_object(own) && !text_equal(name, "lockfile"))
            fill_in(own, fallback, false);
    }
}

/* What a rejection can echo, so that its reader can tell which job it was. */
static Job *salvage(const json_t *value) {
    static const char *const names[] = {"id", "batch", "session", "labels"};
    json_t *kept = json_object();
    Job *job = NULL;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        json_object_set(kept, names[i], json_object_get(value, names[i]));
        Job *fuller;
        if (job_from_json(kept, &fuller, NULL) < 0) {
            json_object_del(kept, names[i]);
            continue;
        }
        if (job)
            job_free(job);
        job = fuller;
    }
    json_decref(kept);
    return job;
}

/* Takes `value`. */
static void entry_from_json(JobsFile *jobs, json_t *value, JobEntry *entry, Error *error) {
    if (json_is_object(value))
        fill_in(value, jobs->defaults, true);
    entry->valid = value && job_from_json(value, &entry->job, error) == 0;
    if (!entry->valid)
        entry->job = salvage(value);
    json_decref(value);
}

static int next_record(JobsFile *jobs, JobEntry *entry, Error *error) {
    entry->line = ++jobs->records;
    Bytes record;
    int r = container_reader_next(jobs->container, &record, error);
    if (r <= 0)
        return r;
    const Schema *writer = container_reader_schema(jobs->container);
    entry->valid = job_decode(writer, record, &entry->job, error) == 0;
    if (entry->valid && jobs->defaults) {
        AUTO(job_free) Job *bare = TAKE(entry->job);
        entry_from_json(jobs, job_to_json(bare), entry, error);
    }
    return 1;
}

int jobs_file_next(JobsFile *jobs, JobEntry *entry, Error *error) {
    *entry = (JobEntry){0};
    JsonItem item = {0};
    int r;
    if (jobs->container) {
        r = next_record(jobs, entry, error);
        item.position = entry->line;
    } else {
        r = json_stream_next(&jobs->json, &item, error);
        entry->line = item.line;
        if (r > 0)
            entry_from_json(jobs, item.value, entry, error);
    }
    if (r <= 0)
        return r;
    if (!entry->job)
        entry->job = job_new();
    if (!entry->job->id)
        entry->job->id = arena_printf(&entry->job->arena, "%zu", item.position);
    entry->valid = entry->valid && job_validate(entry->job, error) == 0;
    return 1;
}
