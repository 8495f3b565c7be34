/* The line that shows a batch's counts on a terminal while it runs. */
#pragma once

#include "producer-cli/client/report/tally.h"

typedef struct Progress {
    Tally tally;
    size_t total;
    size_t done_at_start; /* Results from before say nothing of the rate. */
    int64_t started_ms;
    int64_t drawn_ms;
    bool on_terminal;
} Progress;

void progress_start(Progress *progress, size_t total);
/* Redraws the line, if stderr is a terminal and the last drawing is old enough. */
void progress_draw(Progress *progress);
/* Takes the line away, before anything else is written to the terminal. */
void progress_erase(void);
/* Prints the counts by status, terminal or not. */
void progress_finish(const Progress *progress, const char *batch);
