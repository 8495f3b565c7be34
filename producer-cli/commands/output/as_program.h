/* A result, shown as if its program had run here. */
#pragma once

#include "common/model/result.h"

/* Writes its stdout and stderr unchanged, and explains whatever Mayfly stopped or left out. */
void as_program_print(const Result *result);

int as_program_exit_code(const Result *result);
