/*
 * Passes each of two jails' stdout to the other's stdin. It all goes through the worker, so both
 * sides are recorded, and neither learns that the other has stopped before the worker knows.
 */
#pragma once

#include "worker/jail/client/jail.h"
#include "worker/run/step/output.h"

typedef struct Party {
    int input[2]; /* A pipe. The reading end is the jail's stdin. */
    Jail *jail;
    Output *output;

    Buffer unsent; /* What it said, and the other has yet to take. */
    bool is_silent;
    bool has_ended;
} Party;

/* Makes the pipe in a zeroed Party. Call party_close either way. */
int party_open(Party *party, Error *error);
void party_close(Party *party);

/*
 * Set each `jail` and `output` first. Returns once `leader` has ended and all that it said has been
 * passed on, and tells whether it was the first to close its stdout.
 */
bool dialogue_run(Party *leader, Party *other, int cancel_fd);
