/* Writes the plan that worker/jail/protocol/plan.h describes. */
#pragma once

#include "worker/jail/client/jail.h"

/* Returns a sealed memfd. */
int jail_plan_write(const JailSpec *spec, Error *error);
