/*
 * Messages to episodes and to jobs that stream, on an event loop. A message is repeated until it is
 * answered, which is safe since its key lets the worker run it only once.
 */
#pragma once

#include "common/model/call.h"
#include "common/settings/settings.h"

struct event_base;

typedef struct Dialer Dialer;
typedef struct Dialed Dialed;

typedef enum DialManner {
    DIAL_ONCE,
    DIAL_UNTIL_OPEN, /* Nobody at the address is no answer yet. The caller drops it in the end. */
} DialManner;

/*
 * Borrows a message with the call's "key". It has "stdout" or "stderr" in base64, or else "reply",
 * which is the last. A service that is out of reach gives a reply too.
 */
typedef void DialListener(void *context, json_t *message);

Dialer *dialer_new(const Settings *settings, bool local, struct event_base *loop);
/* Calls that are under way go on, unheard. Not from a listener. */
void dialer_free(Dialer *dialer);
DEFINE_AUTO(Dialer, dialer_free)

/*
 * Takes {"to", "call"}, which may also have "key", "tenant" and "batch". The listener is called
 * from the loop, and may be NULL. The result is valid until the reply.
 */
Dialed *dialer_call(Dialer *dialer, json_t *message, DialManner manner, DialListener *listener,
                    void *context);
const char *dialed_key(const Dialed *dialed);
/* Stops listening. Not from its own listener. */
void dialed_drop(Dialed *dialed);
/* Asks the episode to stop the call, whose reply still comes. */
void dialed_cancel(Dialed *dialed);

/* The reply's status. */
Status reply_status(const json_t *reply);
/* "" if it is absent. */
const char *reply_text(const json_t *reply, const char *name);
/* Appends one of its streams, exactly. */
void reply_append_stream(Buffer *out, const json_t *reply, const char *name);
