/* A checked batch on its way through a client: what to send, what is settled, what to print. */
#pragma once

#include "producer-cli/client/batch/batch.h"
#include "producer-cli/client/client.h"
#include "producer-cli/client/input/large_data.h"
#include "producer-cli/client/records/history.h"
#include "producer-cli/commands/output/progress.h"

/* Set the first group and zero the rest. */
typedef struct Submission {
    Batch *batch;
    Client *client;
    LargeData *large;
    bool local;
    bool detach;            /* Only send. */
    const char *output_dir; /* Where collected files go, if anywhere. */

    Progress progress;
    History history; /* Open if the batch may have a past. */
    bool has_sent;
    bool lost_files;
    uint64_t next_place; /* In the batch's spool. */
    size_t unconfirmed;  /* Requests that the client has not answered. */
    Error failure;       /* Empty until there is one. */
} Submission;

/*
 * Prints the verdicts that the batch already has, sends the other jobs, and prints their results.
 * Returns early, with 0, after an interrupt. After that or a failure, only close the client.
 */
int submission_run(Submission *submission, Error *error);
