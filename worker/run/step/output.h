/* A step's stdout and stderr: read from their pipes, checked whole, and kept in part. */
#pragma once

#include "common/model/result.h"
#include "worker/run/judge/check.h"
#include "worker/run/step/capture.h"
#include "worker/run/step/trickle.h"

/* Arrays are indexed by stream: 0 is stdout and 1 is stderr. */
typedef struct Output {
    int pipes[2];
    int writing_ends[2]; /* Held, so that a stream's end does not wake us before the outcome. */
    Capture captures[2];
    Check *check;     /* Is given all of stdout. May be NULL. */
    Trickle *trickle; /* Is given both. May be NULL. */
} Output;

/* Keeps up to `limit` bytes of each stream. */
Output output_make(size_t limit, Pairs secrets, Check *check);
int output_make_pipes(Output *output, Error *error);

/* Reads once, without blocking. Returns how much there was. */
size_t output_read(Output *output, int stream);
void output_feed(Output *output, int stream, Bytes bytes);

/* Once the writers are dead: takes what is left in the pipes, and sets the streams of `run`. */
void output_finish(Output *output, Arena *arena, RunResult *run);
void output_close(Output *output);
