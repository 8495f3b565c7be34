/*
 * The build cache: what a build made and said, kept on disk under a hash of all that it could read.
 * So a job can only fill the entry that its own tenant, code, files and variables lead to.
 */
#pragma once

#include "common/store/shelf.h"
#include "worker/run/step/step.h"

/* A build's output, for JAIL_BUILD: in the cache, or else in the jail that made it. */
typedef struct Built {
    Shelf *shelf; /* Keeps the entry from being evicted. */
    Sha256 key;
    Jail *jail;
    bool reused;
} Built;

typedef struct BuildRecipe {
    const Step *step; /* Its layer counts toward the key. */
    const char *tenant;
    /* Runs the build as step_run does. */
    Jail *(*run)(void *argument, RunResult *report);
    void *argument;
} BuildRecipe;

/*
 * Takes the build from the cache, waiting if another job is at it, or else runs it. Either way
 * `report` says how it went and the job's clock is charged. A cache that fails is done without.
 */
void built_obtain(Built *built, StepContext *context, const BuildRecipe *recipe, RunResult *report);

/* Shows the output to a step. */
void built_show(const Built *built, Step *step);
void built_clear(Built *built);
