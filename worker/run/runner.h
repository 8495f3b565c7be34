/* The executor's former names, until their last users have moved. */
#pragma once

#include "worker/run/executor.h"

#define Runner Executor
#define runner_new executor_new
#define runner_attach executor_attach
#define runner_free executor_free
#define runner_free_at_exit executor_free_at_exit
