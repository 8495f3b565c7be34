/* Whether a job's Python starts from a warm interpreter, and what that is to have loaded. */
#pragma once

#include "worker/run/cases/grading.h"

/* Fills in the step's `warm` members. Its files and limits must be set. */
void warmth_choose(const Grading *grading, Step *step);
/* Once the step has run: says in the result how it started. */
void warmth_note(const Grading *grading, const Step *step);

/* The large library that the code imports before it does anything else, or NULL. */
const char *warmth_library(Bytes code);
