/*
 * The tools of a conversation that has an episode: a shell, an interpreter and files. The episode
 * opens at the first call, and again at the next call after it has closed.
 */
#pragma once

#include "producer-cli/client/calls/opening.h"
#include "producer-cli/mcp/tool.h"

typedef struct Workshop Workshop;

/* `tool` has the operator's terms. All three must outlive it. */
Workshop *workshop_new(Tool *tool, Client *client, Dialer *dialer);
/* Closes the episode, and runs the client's loop for a moment to see that done. */
void workshop_free(Workshop *workshop);

/* The array for tools/list. */
json_t *workshop_describe(const Workshop *workshop);
bool workshop_has(const char *name);

/* Takes the answer. It comes from the loop. */
typedef void WorkshopDone(void *context, json_t *answer);
/* One at a time. Returns NULL, or else the answer to a call that cannot be made. */
json_t *workshop_call(Workshop *workshop, const char *name, json_t *arguments, WorkshopDone *done,
                      void *context);
/* Stops the call, which gets no answer. */
void workshop_cancel(Workshop *workshop);
