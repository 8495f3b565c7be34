/* A step's stdout and stderr: read from their pipes, judged whole, and kept in part. */
#pragma once

#include "worker/run/judge/compare.h"
#include "worker/run/step/capture.h"
#include "worker/run/step/step.h"

/* What was wrong with stdout, if anything. */
typedef struct Mismatch {
    bool marker_missing;
    bool differs;
    Error difference;
} Mismatch;

/* Arrays are indexed by stream: 0 is stdout and 1 is stderr. */
typedef struct Output {
    int pipes[2];
    int writing_ends[2]; /* Held, so that a stream's end does not wake us before the outcome. */
    Capture captures[2];
    bool compares;
    bool expected_is_mapped;
    Comparison comparison;
    Ending ending;
} Output;

/* On failure it sets `run`. Call output_close either way. */
bool output_open(Output *output, Task *task, const Step *step, RunResult *run);
int output_make_pipes(Output *output, Error *error);

/* Reads once, without blocking. Returns whether there was anything. */
bool output_read(Output *output, int stream);
void output_feed(Output *output, int stream, Bytes bytes);

/* Once the writers are dead: takes what is left in the pipes, and sets the streams of `run`. */
void output_finish(Output *output, Arena *arena, RunResult *run, Mismatch *mismatch);
void output_close(Output *output);
