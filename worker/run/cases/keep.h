/* What a job takes from the scratch of its one run, or of its deciding case. */
#pragma once

#include "worker/run/cases/grading.h"

/* The path of the job's JUnit report, or NULL. */
const char *keep_report_path(const Job *job, const Language *language);

bool keep_needs_scratch(const Grading *grading);

/* Holds a case that may not be the deciding one to its test report, and keeps nothing of that. */
void keep_check_report(const Grading *grading, const Jail *jail, RunResult *run);

/* Reads the test report, collects files and saves the snapshot. Each may change `run`. */
void keep_from_scratch(const Grading *grading, JailFiles given, const Jail *jail, RunResult *run);
