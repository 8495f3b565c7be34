/* What `run --follow` and `replay` do beyond sending a job. */
#pragma once

#include "common/model/audit.h"
#include "producer-cli/client/report/difference.h"
#include "producer-cli/commands/episode/session.h"

/* As client_run_and_wait(), printing output as it comes. What it printed is not in the result. */
int follow_job(Call *call, Client *client, Job *job, Result **out, Error *error);

/*
 * Takes a job, opens its episode and makes the calls again, one at a time, until an outcome
 * differs. Says how in `differences`. The episode's result is in `out`.
 */
int follow_calls(Call *call, Client *client, Job *job, CallRecords calls, Differences *differences,
                 Result **out, Error *error);
