/* A jobs file that has been read and checked to its end, before any of it is sent. */
#pragma once

#include "common/settings.h"
#include "producer-cli/batch/id_table.h"
#include "producer-cli/batch/spool.h"

typedef struct BatchRequest {
    const Settings *settings;
    const char *path; /* "-" is stdin. */
    const char *name; /* NULL: the one that the jobs give, else a new one. */
    json_t *defaults;
    bool keep_going;
} BatchRequest;

typedef struct Batch {
    char *name;
    bool is_new; /* The name was made up just now, so the batch has no past. */
    Spool jobs;
    IdTable ids;      /* `mark` is the job's line, and `place` is in `jobs`. */
    Spool rejections; /* With keep_going, a result for each invalid job. */
    size_t invalid;
} Batch;

/* Fills a zeroed Batch. Without keep_going, it prints what is wrong with each job and fails. */
int batch_load(Batch *batch, const BatchRequest *request, Error *error);
void batch_clear(Batch *batch);

static inline void batch_clear_at_exit(Batch *batch) {
    batch_clear(batch);
}

/* The time and some random digits, so that names sort by age. The caller frees it. */
char *batch_name_new(void);
