/* The options that describe a job's jail, spelled as `docker run` spells them. */
#pragma once

#include <jansson.h>

#include "common/base/error.h"
#include "producer-cli/commands/frame/command.h"

extern const Option job_options[];

/* Sets the fields of a job's JSON object that those options ask for, and leaves the others. */
int job_options_apply(Call *call, json_t *job, Error *error);
