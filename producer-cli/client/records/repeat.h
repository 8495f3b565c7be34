/* A job whose identity already has a verdict is not run again. */
#pragma once

#include "common/model/result.h"
#include "common/settings/settings.h"

/* The verdict again, marked `duplicate`, or an `id_conflict` if the job's content differs. */
Result *repeat_answer(const Job *job, const Result *verdict);

/* That answer, if the audit file of --local has a verdict for the job. Else *answer stays NULL. */
int repeat_find_local(const Settings *settings, const Job *job, Result **answer, Error *error);
