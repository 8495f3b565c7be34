/* The options that say how a program is built and judged. */
#pragma once

#include "common/model/job.h"
#include "producer-cli/commands/frame/command.h"

extern const Option grading_options[];

/* Sets the fields of a job's JSON object that those options ask for, but for the cases. */
int grading_options_apply(Call *call, json_t *job, Error *error);

/* Adds the cases to the job that was made from that object. */
int grading_options_add_cases(Call *call, Job *job, Error *error);

/* The name of a script's language, in the call's arena: what `option` says, or else the script. */
int call_language(Call *call, const char *option, const char *path, Bytes code, const char **name,
                  Error *error);
