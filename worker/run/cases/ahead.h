/*
 * Runs a job's cases ahead of their turn, in slots that no job is using.
 *
 * The job still takes its cases one by one and in order. A case that ran ahead counts only once its
 * turn has come, and only if the job's budgets would then have let it end as it did.
 */
#pragma once

#include "worker/run/cases/grading.h"

typedef struct Ahead Ahead;

/* NULL for a job whose cases have to run in turn. The other functions accept that. */
Ahead *ahead_new(const Grading *grading);
/* Stops the cases that are still running, and forgets them. */
void ahead_free(Ahead *ahead);
DEFINE_AUTO(Ahead, ahead_free)

/* Call it for each case in turn. If it returns false, the caller has to run that case. */
bool ahead_take(Ahead *ahead, size_t index, RunResult *run);
