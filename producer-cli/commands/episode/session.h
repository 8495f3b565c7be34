/* A command's calls to one episode, each of which it waits for. */
#pragma once

#include "producer-cli/client/calls/opening.h"
#include "producer-cli/commands/frame/command.h"

#define LOCAL_EPISODE_OPTION                                                                       \
    { "local", NULL, "The episode was started with --local" }

typedef struct EpisodeSession {
    const char *id;
    struct event_base *loop;
    bool owns_loop;
    Dialer *dialer;
    Dialed *dialed; /* The call that is awaited. */
    json_t *reply;
    bool has_printed;
    bool is_cancelled;
} EpisodeSession;

/* On the client's loop, unless that is NULL. */
void session_open(EpisodeSession *session, const Call *call, Client *client, const char *id);
void session_close(EpisodeSession *session);

static inline void session_close_at_exit(EpisodeSession *session) {
    session_close(session);
}

/* Takes the call. Output that it streams goes to this process's own. */
void session_send(EpisodeSession *session, json_t *call, DialManner manner);
/* Runs the loop for a moment. After interrupt_catch(), Ctrl-C cancels the call. */
void session_turn(EpisodeSession *session);
/* Both until there is a reply, which lasts until the next call. */
const json_t *session_ask(EpisodeSession *session, json_t *call);
/* Fails with the reply's message unless it is `ok`. */
int session_check(const EpisodeSession *session, Error *error);

/* Takes a prepared job, and waits until its episode is open. Ctrl-C cancels it. */
int session_start(EpisodeSession *session, Client *client, Job *job, Opening **out, Error *error);
