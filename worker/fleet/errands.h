/* A thread that makes blocking calls for the event loop, one after another. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

typedef struct Errands Errands;
typedef void ErrandFunction(void *context);

Errands *errands_new(struct event_base *loop, const char *name);
/* Waits for the errand in progress, drops the rest, and makes no more `done` calls. */
void errands_free(Errands *errands);

/* Calls `work` on the thread, then `done`, if any, on the loop. Callers bound what they send. */
void errands_send(Errands *errands, ErrandFunction *work, ErrandFunction *done, void *context);
/* For an errand that retries: whether errands_free() is waiting for it. */
bool errands_are_stopping(Errands *errands);
