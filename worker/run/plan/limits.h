/* A job's limits against a worker's ceilings and defaults. */
#pragma once

#include "common/model/result.h"

/* Refuses the job, naming `field`, if it asks for more or less than can be given. */
bool limits_check(const char *field, Limits asked, Limits ceilings, Result *result);

/* Gives each limit that is unset its default, lowered to the ceiling if need be. */
void limits_fill(Limits *limits, Limits defaults, Limits ceilings);
/* The same with the last defaults, which are whole. Then all but cpu_time are set. */
void limits_finish(Limits *limits, Limits defaults, Limits ceilings);
