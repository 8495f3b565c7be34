#include "producer-cli/client/calls/dialer.h"

#include <event2/event.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "producer-cli/client/calls/carrier.h"

enum {
    REPEAT_MS = 1000,
    KNOCK_MAX_MS = 50,
    DOUBT_MS = 1900, /* After Redis restarts, a worker takes this long to make itself known. */
    TROUBLE_MAX_MS = 15000,
};

struct Dialed {
    Dialer *dialer;
    json_t *message;
    DialManner manner;
    DialListener *listener;
    void *context;
    struct event *timer;
    void *line;
    bool is_too_large;
    int64_t started_ms;
    int64_t first_absent_ms, last_absent_ms;
    TAILQ_ENTRY(Dialed) link;
};

struct Dialer {
    Carrier carrier;
    TAILQ_HEAD(, Dialed) calls;
    int64_t trouble_ms; /* When it began, or 0. */
    Error trouble;
    bool has_worked;
};

const char *reply_text(const json_t *reply, const char *name) {
    return json_string_value(json_object_get(reply, name)) ?: "";
}

Status reply_status(const json_t *reply) {
    for (Status status = 0; (int)status < STATUS_COUNT; status++)
        if (text_equal(status_name(status), reply_text(reply, "status")))
            return status;
    return STATUS_ERROR;
}

void reply_append_stream(Buffer *out, const json_t *reply, const char *name) {
    AUTO(free) char *exact = xasprintf("%s_base64", name);
    if (json_object_get(reply, exact))
        base64_decode(out, bytes_of(reply_text(reply, exact)));
    else
        buffer_append(out, reply_text(reply, name),
                      json_string_length(json_object_get(reply, name)));
}

const char *dialed_key(const Dialed *dialed) {
    return reply_text(dialed->message, "key");
}

void dialed_drop(Dialed *dialed) {
    Carrier *carrier = &dialed->dialer->carrier;
    TAILQ_REMOVE(&dialed->dialer->calls, dialed, link);
    if (dialed->line)
        carrier->release(carrier->own, dialed->line);
    event_free(dialed->timer);
    json_decref(dialed->message);
    free(dialed);
}

static void finish(Dialed *dialed, json_t *reply) {
    json_auto_t *message = json_pack("{ss so}", "key", dialed_key(dialed), "reply", reply);
    DialListener *listener = dialed->listener;
    void *context = dialed->context;
    dialed_drop(dialed);
    if (listener)
        listener(context, message);
}

static void send_after(const Dialed *dialed, int64_t wait_ms) {
    struct timeval wait = timeval_of_ms(wait_ms);
    evtimer_add(dialed->timer, &wait);
}

static void on_due(UNUSED int fd, UNUSED short events, void *context) {
    Dialed *dialed = context;
    Dialer *dialer = dialed->dialer;
    int64_t now_ms = clock_steady_ms();
    int64_t patience_ms = dialer->has_worked ? TROUBLE_MAX_MS : REPEAT_MS / 2;
    if (dialer->trouble_ms && now_ms - MAX(dialer->trouble_ms, dialed->started_ms) > patience_ms) {
        finish(dialed,
               call_reply_new(STATUS_ERROR, "calls_unavailable",
                              "The call may or may not have run: %s.", dialer->trouble.text));
    } else if (dialed->is_too_large) {
        finish(dialed, call_reply_new(STATUS_REJECTED, "invalid_call",
                                      "The call is over %s; put its data in the blob store.",
                                      size_text(CALL_MESSAGE_MAX_BYTES - KIB).text));
    } else {
        send_after(dialed, REPEAT_MS);
        dialer->carrier.send(dialer->carrier.own, dialed->message, &dialed->line);
    }
}

static void hear_absence(Dialed *dialed, bool is_lost) {
    int64_t now_ms = clock_steady_ms();
    if (now_ms - dialed->last_absent_ms > DOUBT_MS)
        dialed->first_absent_ms = now_ms;
    dialed->last_absent_ms = now_ms;
    bool was_known = is_lost || dialed->first_absent_ms - dialed->started_ms >= REPEAT_MS;
    const char *address = reply_text(dialed->message, "to");
    if (!was_known || dialed->dialer->carrier.answers_are_final ||
        now_ms - dialed->first_absent_ms >= DOUBT_MS)
        finish(dialed, is_lost ? call_reply_lost(address) : call_reply_unknown(address));
}

static void hear(void *context, json_t *message) {
    Dialer *dialer = context;
    const json_t *trouble = json_object_get(message, "trouble");
    if (json_is_string(trouble)) {
        error_set(&dialer->trouble, 0, "%s", json_string_value(trouble));
        dialer->trouble_ms = dialer->trouble_ms ?: clock_steady_ms();
        return;
    }
    dialer->trouble_ms = 0;
    dialer->has_worked = true;
    Dialed *dialed;
    TAILQ_FOREACH (dialed, &dialer->calls, link)
        if (text_equal(dialed_key(dialed), reply_text(message, "key")))
            break;
    if (!dialed)
        return;
    json_t *reply = json_object_get(message, "reply");
    const char *state = reply_text(message, "state"), *reason = reply_text(reply, "reason");
    bool is_absent =
        *state || text_equal(reason, "unknown_episode") || text_starts_with(reason, "episode_");
    if (is_absent && dialed->manner == DIAL_UNTIL_OPEN)
        send_after(dialed, MIN((clock_steady_ms() - dialed->started_ms) / 16 + 1, KNOCK_MAX_MS));
    else if (*state)
        hear_absence(dialed, text_equal(state, "lost"));
    else if (reply)
        finish(dialed, json_incref(reply));
    else if (dialed->listener)
        dialed->listener(dialed->context, message);
}

Dialed *dialer_call(Dialer *dialer, json_t *message, DialManner manner, DialListener *listener,
                    void *context) {
    if (!json_object_get(message, "key"))
        json_object_set_new(message, "key", json_string(random_id().hex));
    Dialed *dialed = xcalloc(1, sizeof *dialed);
    *dialed = (Dialed){dialer,
                       message,
                       manner,
                       listener,
                       context,
                       evtimer_new(dialer->carrier.loop, on_due, dialed),
                       .started_ms = clock_steady_ms()};
    dialed->is_too_large =
        json_dumpb(message, NULL, 0, JSON_COMPACT) > (size_t)(CALL_MESSAGE_MAX_BYTES - KIB);
    TAILQ_INSERT_TAIL(&dialer->calls, dialed, link);
    event_active(dialed->timer, EV_TIMEOUT, 0);
    return dialed;
}

void dialed_cancel(Dialed *dialed) {
    json_t *message = json_copy(dialed->message);
    json_object_del(message, "key");
    json_object_set_new(message, "call",
                        json_pack("{ss ss}", "kind", "cancel", "target", dialed_key(dialed)));
    dialer_call(dialed->dialer, message, DIAL_ONCE, NULL, NULL);
}

Dialer *dialer_new(const Settings *settings, bool local, struct event_base *loop) {
    Dialer *dialer = xcalloc(1, sizeof *dialer);
    dialer->carrier = (Carrier){settings, loop, hear, dialer};
    TAILQ_INIT(&dialer->calls);
    (local           ? local_carrier_open
     : settings->url ? remote_carrier_open
                     : redis_carrier_open)(&dialer->carrier);
    return dialer;
}

void dialer_free(Dialer *dialer) {
    for (Dialed *dialed = TAILQ_FIRST(&dialer->calls), *next; dialed; dialed = next) {
        next = TAILQ_NEXT(dialed, link);
        dialed_drop(dialed);
    }
    dialer->carrier.close(dialer->carrier.own);
    free(dialer);
}
