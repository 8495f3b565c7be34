/* Reads a JUnit XML report that a job wrote. */
#pragma once

#include "common/model/result.h"

#define JUNIT_MAX_BYTES (16 * MIB)

/* Adds each test case to `tests`, in order. On failure `error` says what is wrong with the report.
 */
int junit_parse(Bytes text, Pairs secrets, Arena *arena, TestResults *tests, Error *error);
