/* Runs a job's program, once or for each of its cases, and adds up the verdicts. */
#pragma once

#include "worker/run/cases/grading.h"

/* Lists every case in the result as skipped, which is what it stays unless it runs. */
void cases_skip(const Job *job, Result *result);

/* Builds the checker, if there is one, and sets the result's verdict, cases and files. */
void cases_run(Grading *grading);

/* Once the job has its status, however it came by it: counts the cases and gives the scores. */
void cases_score(const Job *job, Result *result);
