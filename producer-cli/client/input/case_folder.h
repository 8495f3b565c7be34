/* A folder of inputs and answers, as a job's cases. docs/cli.md lists the layouts. */
#pragma once

#include "producer-cli/client/input/large_data.h"

/*
 * Adds the cases in natural order. The job must already have its checker, `compare` and
 * `entry_point`. Files are read as text, unless `raw`. Large ones go to the blob store at once.
 */
int case_folder_read(const char *path, bool raw, LargeData *large, Job *job, Error *error);
