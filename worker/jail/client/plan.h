/* Writes the plan that worker/jail/protocol/plan.h describes. */
#pragma once

#include "common/base/error.h"
#include "worker/jail/client/spec.h"

/* Returns a sealed memfd with the command, which may be NULL, and the files. */
int jail_plan_write(const JailCommand *command, JailFiles files, Error *error);
