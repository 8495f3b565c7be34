/*
 * What is stored of jobs, for threads that read it on behalf of callers. It keeps a few connections
 * to the fleet between their calls. Everything but archive_new() blocks, on any thread.
 */
#pragma once

#include "producer-cli/client/records/history.h"

/* How long Redis's "P sent:JOB", the time at which a gateway sent the job, spares others a scan. */
enum { ARCHIVE_SENT_MEMORY_MS = 60000 };

typedef struct Archive Archive;

Archive *archive_new(const Settings *settings, bool local);

/* As history_open(), without the manifest. Give it back even after a failure. */
int archive_borrow(Archive *archive, const char *batch, History *history, Error *error);
void archive_give_back(Archive *archive, History *history);

typedef enum JobState { JOB_UNKNOWN, JOB_PENDING, JOB_ENDED } JobState;

/*
 * Returns a JobState, and with JOB_ENDED the job's record. Without `scan` it asks only an index,
 * and for a fleet JOB_UNKNOWN then proves nothing, and the record may be a duplicate's.
 */
int archive_find(Archive *archive, const char *batch, const char *id, bool scan, Audit **out,
                 Error *error);
