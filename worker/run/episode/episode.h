/* An episode: one jail whose command is a server, and the loop that takes calls to it. */
#pragma once

#include "common/model/call.h"
#include "worker/run/program.h"

/* Serves until the episode ends. Says how in `result`, in whose arena `calls` are too. */
void episode_serve(const Job *job, StepContext *context, const Program *program, Result *result,
                   CallRecords *calls);
