/* The jobs of a file, one at a time: JSON in any layout, or an Avro container. */
#pragma once

#include <stdio.h>

#include "common/model/job.h"

typedef struct JobsFile JobsFile;

typedef struct JobEntry {
    Job *job;    /* The caller's to free. Always has an id. */
    bool valid;  /* If not, the job has only what could be saved of its name and labels. */
    size_t line; /* In a container, the record's number. */
} JobEntry;

/* Borrows `file`, which need not seek. `defaults`, if any, fills in fields that a job lacks. */
int jobs_file_open(JobsFile **out, FILE *file, json_t *defaults, Error *error);
void jobs_file_close(JobsFile *jobs);
DEFINE_AUTO(JobsFile, jobs_file_close)

bool jobs_file_is_container(const JobsFile *jobs);

/*
 * Returns 1 with an entry, or 0 at the end. For an entry that is not valid, `error` has the cause.
 * After a negative errno, `entry->line` is set and nothing more can be read.
 */
int jobs_file_next(JobsFile *jobs, JobEntry *entry, Error *error);
