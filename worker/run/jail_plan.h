/* Writes the plan that worker/jail/plan.h describes. */
#pragma once

#include "worker/run/jail.h"

/* Returns a sealed memfd. */
int jail_plan_write(const JailSpec *spec, Error *error);
