/* The life of one job, as blocking code on the job's own thread. */
#pragma once

#include "common/store/blob/cache.h"
#include "common/store/image/image.h"
#include "worker/jail/client/jail.h"
#include "worker/run/files/layer.h"
#include "worker/run/files/snapshot.h"
#include "worker/run/plan/policy.h"
#include "worker/run/runner.h"

/* What every task uses. Each member is safe to share between threads. */
typedef struct Host {
    Policy policy;
    JailLauncher *launcher;
    Egress *egress;
    BlobStore *blob_store;
} Host;

typedef struct Task {
    const Host *host;
    const Job *job;
    Plan plan;
    const RunTerminal *terminal; /* For a shell. */
    int cancel_fd;               /* Readable once the run is cancelled. */
    int64_t started_us;

    Result *result;
    RunReport report;
    const char *packages_digest; /* In the result's arena. */

    /* The rest lasts only for task_execute. */
    Arena arena;
    Image *image;
    BlobHold *blobs;
    JailFiles files;
    const char *code_file;
    Restored *restored;
    Layer *packages;    /* The lockfile's, or NULL. */
    Pairs packages_env; /* What makes programs find them. It replaces the job's own values. */
    Jail *build;
    int64_t spent_ms;    /* Of total_timeout. */
    int64_t output_kept; /* By all steps so far. */
} Task;

/* Fills in the result and the report. A cancelled result is left for the caller to explain. */
void task_execute(Task *task);

bool task_is_cancelled(const Task *task);

/* The longest that task_execute can take. */
int64_t task_worst_case_ms(const Task *task);
