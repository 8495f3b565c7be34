/* A result's files, written into a folder. Their paths come from the job, so none is trusted. */
#pragma once

#include "common/model/result.h"
#include "producer-cli/client/input/large_data.h"

/*
 * Makes `folder` if there is anything to write, and replaces files of the same name. It follows no
 * link beneath the folder and makes nothing executable. One bad file does not stop the others.
 */
int collect_write(const Result *result, const char *folder, LargeData *large, Error *error);

/* The same, into a folder beneath `folder` that is named after the job's id. */
int collect_write_by_id(const Result *result, const char *folder, LargeData *large, Error *error);
