/* The files that a job brings: its own, and a snapshot's. */
#pragma once

#include "worker/run/files/snapshot.h"
#include "worker/run/step/context.h"

/* Fetches their blobs, and adds them to `files` in the context's arena. On failure it sets `run`.
 */
bool inputs_add_files(StepContext *context, JobFiles given, JailFiles *files, RunResult *run);

/* Makes `files` a new list in `arena`, where `given` replace all of the same path but `spared`. */
bool inputs_lay_over(StepContext *context, JobFiles given, const char *spared, JailFiles *files,
                     Arena *arena, RunResult *run);

/* Adds a snapshot's files. They give way to those that are there, and last as `restored`. */
bool inputs_add_snapshot(StepContext *context, const char *digest, JailFiles *files,
                         Mapping *restored, RunResult *run);

/* Makes any content readable, until `mapping` is cleared. On failure it sets `run`. */
bool inputs_read(StepContext *context, Content content, Mapping *mapping, Bytes *bytes,
                 RunResult *run);
