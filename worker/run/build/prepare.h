/* What all builds in one language and image share. No job's code has a hand in making it. */
#pragma once

#include "worker/run/files/layer.h"
#include "worker/run/step/context.h"

/* What the language's `prepare` makes. On failure it sets `verdict` and returns NULL. */
Layer *prepare_required(const ProgramPlan *plan, StepContext *context, RunResult *verdict);

/*
 * What the language's `speed-up` makes, which is nothing in an image where the script fails. The
 * first to ask makes it. Returns NULL if it cannot be had, or, unless `waits`, is being made.
 */
Layer *prepare_speed_up(const ProgramPlan *plan, StepContext *context, bool waits);
