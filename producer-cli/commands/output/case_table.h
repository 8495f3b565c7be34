/* A result's cases, for a person. Everything of the job's making is escaped. */
#pragma once

#include "common/model/result.h"

/* Prints a row for each case and then the score, and on stderr what the first failure wrote there.
 */
void case_table_print(const Result *result);
