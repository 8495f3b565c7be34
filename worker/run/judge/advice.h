/* Reads a failure's output for signs that the jail was its cause. It never changes a verdict. */
#pragma once

#include "worker/run/judge/evidence.h"

/* The end of a sentence about a failure, saying what to change. It may be empty. */
const char *advice_on_failure(const Evidence *evidence, const RunResult *run, Arena *arena);

/* The same for a step that exited with code 0, such as a script that went on after a refusal. */
const char *advice_on_success(const Evidence *evidence, const RunResult *run, Arena *arena);
