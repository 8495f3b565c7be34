/* The runner's slots: which prepared jobs start, and how many offers it takes. */
#pragma once

#include "worker/delivery/states.h"

/* Adds a job to the census. */
void slots_count(Runner *runner, RunnerJob *job);
/* After the census: starts what fits, gives back what waits in vain, and asks for more. */
void slots_fill(Runner *runner);
/* A run has ended. Call it before the job's attempts change. */
void slots_note_end(Runner *runner, const RunnerJob *job, RunOutcome outcome);
