/* What a job needs of a worker, which one worker may have and another lack. */
#pragma once

#include "common/model/job.h"
#include "common/model/result.h"

/* A worker that lacks something for one job lacks it for every job with the same hash. */
uint32_t needs_hash(const Job *job);
/* Whether the job was rejected for something that another worker may have. */
bool needs_are_unmet(const RunResult *run);
