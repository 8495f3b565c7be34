/* What a job takes from the scratch of its one run, or of its deciding case. */
#pragma once

#include "worker/run/cases/grading.h"

/* The path of the job's JUnit report, or NULL. */
const char *keep_report_path(const Job *job, const Language *language);

bool keep_needs_scratch(const Grading *grading);

/* Reads the test report, collects files and saves the snapshot. Each may change `run`. */
void keep_from_scratch(const Grading *grading, JailFiles given, const Jail *jail, RunResult *run);
