#include "producer-cli/commands/episode/session.h"

#include <event2/event.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "producer-cli/client/host/interrupt.h"

enum { TURN_MS = 100 };

void session_open(EpisodeSession *session, const Call *call, Client *client, const char *id) {
    *session = (EpisodeSession){id, client ? client_loop(client) : client_loop_new(), !client};
    session->dialer = dialer_new(call->settings, call_has(call, "local"), session->loop);
}

void session_close(EpisodeSession *session) {
    if (session->dialer)
        dialer_free(session->dialer);
    if (session->owns_loop)
        event_base_free(session->loop);
    json_decref(session->reply);
}

static void keep_reply(void *context, json_t *reply) {
    EpisodeSession *session = context;
    json_decref(session->reply);
    session->reply = json_incref(reply);
    session->dialed = NULL;
}

static void cancel(EpisodeSession *session) {
    if (session->dialed && !session->is_cancelled)
        dialed_cancel(session->dialed);
    session->is_cancelled = true;
}

static void on_message(void *context, json_t *message) {
    EpisodeSession *session = context;
    if (json_object_get(message, "reply")) {
        keep_reply(session, json_object_get(message, "reply"));
        return;
    }
    bool is_error = json_object_get(message, "stderr");
    AUTO(buffer_clear) Buffer chunk = {0};
    base64_decode(&chunk, bytes_of(reply_text(message, is_error ? "stderr" : "stdout")));
    session->has_printed = true;
    if (fd_write_all(is_error ? STDERR_FILENO : STDOUT_FILENO, buffer_bytes(&chunk)) < 0)
        cancel(session);
}

void session_send(EpisodeSession *session, json_t *call, DialManner manner) {
    json_t *message = json_pack("{ss so}", "to", session->id, "call", call);
    json_decref(TAKE(session->reply));
    if (message)
        session->dialed = dialer_call(session->dialer, message, manner, on_message, session);
    else
        session->reply =
            call_reply_new(STATUS_REJECTED, "invalid_call", "An argument is not UTF-8.");
}

static void on_turn_over(UNUSED int fd, UNUSED short events, UNUSED void *context) {
}

void session_turn(EpisodeSession *session) {
    struct timeval longest = timeval_of_ms(TURN_MS);
    struct event *timer = evtimer_new(session->loop, on_turn_over, NULL);
    evtimer_add(timer, &longest);
    event_base_loop(session->loop, EVLOOP_ONCE);
    event_free(timer);
    if (interrupt_signal())
        cancel(session);
}

const json_t *session_ask(EpisodeSession *session, json_t *call) {
    session_send(session, call, DIAL_ONCE);
    while (!session->reply)
        session_turn(session);
    return session->reply;
}

int session_check(const EpisodeSession *session, Error *error) {
    if (reply_status(session->reply) == STATUS_OK)
        return 0;
    return error_set(error, -EIO, "%s", reply_text(session->reply, "message"));
}

int session_start(EpisodeSession *session, Client *client, Job *job, Opening **out, Error *error) {
    AUTO(opening_free)
    Opening *opening = opening_start(client, session->dialer, job, keep_reply, session);
    while (!session->reply && !interrupt_signal())
        session_turn(session);
    int r = session->reply ? session_check(session, error)
                           : error_set(error, -EINTR, "the episode is cancelled");
    if (r == 0) {
        session->id = opening->address;
        *out = TAKE(opening);
        return 0;
    }
    opening_free(TAKE(opening));
    client_flush(client);
    return r;
}
