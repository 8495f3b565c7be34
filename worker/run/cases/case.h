/* One run of a job's program, with all that judges it. */
#pragma once

#include "worker/run/cases/grading.h"

typedef enum Keeping { KEEP_NEVER, KEEP_IF_FAILED, KEEP_ALWAYS } Keeping;

/* `keeping` says when its scratch is the one that gives the job its files. */
void case_run(const Grading *grading, const JobCase *test, Keeping keeping, RunResult *run);
