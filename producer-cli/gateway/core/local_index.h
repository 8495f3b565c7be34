/* Where each job's record is in the audit file of --local. Calls block, on any thread. */
#pragma once

#include "common/model/audit.h"
#include "common/settings/settings.h"

typedef struct LocalIndex LocalIndex;

LocalIndex *local_index_new(const Settings *settings);

/*
 * The record of the job's first verdict, or else its latest, or NULL. It first reads what any
 * process has added to the file since the last call.
 */
int local_index_find(LocalIndex *index, const char *batch, const char *id, Audit **out,
                     Error *error);
