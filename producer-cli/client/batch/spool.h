/* Records put aside in a nameless temporary file, so that a batch of any size fits in memory. */
#pragma once

#include <stdio.h>

#include "common/base/error.h"
#include "common/model/result.h"

/* A zeroed Spool is empty. */
typedef struct Spool {
    FILE *file;
    uint64_t size;     /* Also the place of the next record. */
    uint64_t position; /* Where the last read ended, so that reading in order needs no seek. */
    Buffer record;
} Spool;

/* An empty file with no name, in the same folder. Returns its descriptor. */
int temporary_file(Error *error);

int spool_add(Spool *spool, Bytes record, Error *error);
int spool_add_result(Spool *spool, const Result *result, Error *error);

/* Reads the record at `*place`, valid until the next call, and moves `*place` past it. */
int spool_read(Spool *spool, uint64_t *place, Bytes *record, Error *error);
int spool_read_job(Spool *spool, uint64_t *place, Job **job, Error *error);
int spool_read_result(Spool *spool, uint64_t *place, Result **result, Error *error);

void spool_clear(Spool *spool);
