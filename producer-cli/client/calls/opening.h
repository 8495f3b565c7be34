/* Sends an episode's job, and knocks until the episode answers. */
#pragma once

#include "producer-cli/client/calls/dialer.h"
#include "producer-cli/client/client.h"

/* Called once, from the loop. Borrows a reply, which is `ok` if the episode is open. */
typedef void OpeningDone(void *context, json_t *reply);

typedef struct Opening {
    Client *client;
    OpeningDone *done;
    void *context;
    Arena arena;
    const char *id, *batch, *address;
    Dialed *knock;          /* Until `done` is called. */
    ClientRequest *running; /* Until the episode's job has a result. */
    Result *result;         /* That, unless it failed to come. The owner may take it. */
} Opening;

/* Takes a job that job_prepare() has passed. */
Opening *opening_start(Client *client, Dialer *dialer, Job *job, OpeningDone *done, void *context);
/* An episode that is open stays so. One that is not yet is cancelled. Not from `done`. */
void opening_free(Opening *opening);
DEFINE_AUTO(Opening, opening_free)
