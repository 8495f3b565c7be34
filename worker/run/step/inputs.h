/* What goes into a jail: files, variables and standard input. */
#pragma once

#include "worker/run/task.h"

/* The job's claim on the blob cache, made at first use. */
BlobHold *inputs_blob_hold(Task *task);

/* Adds the job's files, snapshot and code to `task->files`. On failure it sets the result. */
bool inputs_gather_files(Task *task);

/* Returns a read-only descriptor for a blob. On failure it sets `run` and returns -1. */
int inputs_open_blob(Task *task, const char *digest, RunResult *run);

/* The same for any content. It is a regular file, since programs seek in stdin and ask its size. */
int inputs_open(Task *task, Content content, RunResult *run);

/* The variables that do not depend on what the job wrote. */
Pairs inputs_base_environment(const Task *task, const Limits *limits, Arena *arena);

/* Adds each of `more`, in place of any variable with the same name. */
void environment_merge(Pairs *env, Pairs more, Arena *arena);

/* As NAME=value. */
Strings environment_strings(Pairs env, Arena *arena);
