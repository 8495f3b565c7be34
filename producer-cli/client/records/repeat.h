/* A job whose identity already has a verdict is not run again. */
#pragma once

#include "common/model/result.h"
#include "common/settings/settings.h"
#include "producer-cli/client/batch/id_table.h"
#include "producer-cli/client/batch/spool.h"

/* The verdict again, marked `duplicate`, or an `id_conflict` if the job's content differs. */
Result *repeat_answer(const Job *job, const Result *verdict);

/* The verdicts of --local, for the batches that were asked about. Set `settings`, zero the rest. */
typedef struct LocalVerdicts {
    const Settings *settings;
    IdTable batches; /* Those whose verdicts have been read from the audit file. */
    IdTable jobs;    /* `place` is in `results`. */
    Spool results;
} LocalVerdicts;

/* Gives that answer, if the job has a verdict. Else *answer stays NULL. */
int local_verdicts_answer(LocalVerdicts *verdicts, const Job *job, Result **answer, Error *error);
/* Keeps a LocalVerdicts up to date with a new result, which it borrows. */
int local_verdicts_note(Result *result, void *context, Error *error);
void local_verdicts_clear(LocalVerdicts *verdicts);

static inline void local_verdicts_clear_at_exit(LocalVerdicts *verdicts) {
    local_verdicts_clear(verdicts);
}
