/*
 * Takes the files that a job asked for from its scratch, once its processes are dead. The tree is
 * hostile: nothing but regular files is opened, no link is followed, and every count has a bound.
 */
#pragma once

#include "worker/run/task.h"

/* Fills in the result's `files` and `skipped_files`. An error is the platform's. */
int collect_files(Task *task, int scratch, Error *error);

/* Whether the code's file is still as it was put there, and so is none of the job's output. */
bool collect_code_is_untouched(const Task *task, int scratch);
