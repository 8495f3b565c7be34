/* What a model is told of its sandbox, in few words, since all of it takes up its context. */
#pragma once

#include "common/model/job.h"
#include "common/settings/settings.h"

/* The limits that a worker with these settings would give a job that asks for `asked`. */
void terms_append_limits(Buffer *text, Limits asked, const Settings *settings);

/* Those of `inputs`, a job's `files`, that are writable, or else the others. Folders are summed up.
 */
void terms_append_files(Buffer *text, const char *label, json_t *inputs, bool writable);

/* Appends a result's message, less the advice that only an operator could follow. */
void terms_append_message(Buffer *text, const char *message);
