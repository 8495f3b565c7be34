/* What all the steps of one job share: the worker's services, the image, and the job's budgets. */
#pragma once

#include "common/store/blob/cache.h"
#include "common/store/image/image.h"
#include "worker/jail/client/jail.h"
#include "worker/run/episode/switchboard.h"
#include "worker/run/plan/plan.h"
#include "worker/run/step/lender.h"
#include "worker/run/step/trickle.h"

/* Each member is safe to share between threads. */
typedef struct RunServices {
    const Policy *policy;
    JailLauncher *launcher;
    Egress *egress;
    BlobStore *blob_store;
    Switchboard *switchboard;
    Lender *lender;
} RunServices;

typedef struct StepContext {
    const RunServices *services;
    const Plan *plan;
    int cancel_fd; /* Readable once the job is cancelled. */
    Arena *texts;  /* The result's arena, for all that goes into the result. */

    Arena arena; /* Lasts until the job's last step is over. */
    Image *image;
    BlobHold *blobs;
    Trickle *trickle;       /* For the program's output, if the job streams. */
    int64_t first_start_us; /* When the job's own code first got a jail, or 0. */
    int64_t spent_ms;       /* Of total_timeout. */
    int64_t output_kept;    /* By all steps so far. */
} StepContext;

/* Set the first four members first. On failure it sets `run`. Call context_close either way. */
bool context_open(StepContext *context, RunResult *run);
void context_close(StepContext *context);

/* For steps on another thread, with budgets of their own. It must be closed before `trunk`. */
void context_branch(StepContext *context, const StepContext *trunk, int cancel_fd, Arena *texts);
void context_close_branch(StepContext *context);

bool context_is_cancelled(const StepContext *context);

/* Whether steps keep only the start of their output, once the job has kept this much. */
bool context_keeps_little(int64_t output_kept);
/* How much of each of its streams the next step may keep. */
size_t context_output_limit(const StepContext *context, const Limits *limits);

/* Returns a read-only descriptor for a blob. On failure it sets `run` and returns -1. */
int context_open_blob(StepContext *context, const char *digest, RunResult *run);
/* The same for any content. It is a regular file, since programs seek in stdin and ask its size. */
int context_open_content(StepContext *context, Content content, RunResult *run);

/* Says that a blob could not be had. `refusal` is the reason, or NULL for the platform's fault. */
void context_fail_to_fetch(StepContext *context, const char *refusal, const Error *error,
                           RunResult *run);
