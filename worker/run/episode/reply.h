/* From how a call ended to its reply, and to its entry in the journal. */
#pragma once

#include "worker/run/episode/visit.h"

/* `ending` is NULL, or else how the episode ended under a call that had not. */
json_t *visit_conclude(Visit *visit, const RunResult *ending);
