/* A jobs file that has been read and checked to its end, before any of it is sent. */
#pragma once

#include "common/settings/settings.h"
#include "producer-cli/client/batch/id_table.h"
#include "producer-cli/client/batch/spool.h"

/* Each holds two descriptors. */
enum { BATCHES_MAX = 256 };

typedef struct Batch {
    char *name;
    bool is_new; /* The name was made up just now, so the batch has no past. */
    char *first_id;
    Spool jobs;
    IdTable ids;      /* `mark` is the job's line, and `place` is in `jobs`. */
    Spool rejections; /* With keep_going, a result for each invalid job. */
    size_t invalid;
} Batch;

/* One, unless the file's jobs name their own. In the order of their first jobs. */
typedef struct Batches {
    Batch items[BATCHES_MAX];
    size_t count;
} Batches;

typedef struct BatchRequest {
    const Settings *settings;
    const char *path; /* "-" is stdin. */
    const char *name; /* For every job. NULL: the one that a job gives, else a new one. */
    json_t *defaults;
    bool keep_going;
} BatchRequest;

/* Fills a zeroed Batches. Without keep_going, it prints what is wrong with each job and fails. */
int batches_load(Batches *batches, const BatchRequest *request, Error *error);
void batches_clear(Batches *batches);

static inline void batches_clear_at_exit(Batches *batches) {
    batches_clear(batches);
}

/* The time and some random digits, so that names sort by age. The caller frees it. */
char *batch_name_new(void);

/*
 * Does for a single job what loading does for a file: names it if it has no name, validates it, and
 * moves its large inputs to the blob store. That last step blocks. Safe from any thread.
 */
int job_prepare(Job *job, const Settings *settings, Error *error);
