#include "worker/run/episode/episode.h"

#include <math.h>
#include <poll.h>
#include <strings.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "worker/run/episode/call.h"
#include "worker/run/episode/reply.h"

enum {
    REPLIES_KEPT = 8, /* For callers who ask again because a reply was lost. */
    REPLY_KEPT_MS = 20000,
    WAITING_MAX = 256,
    START_TIMEOUT_MS = 120000,
    LIFETIME_MARGIN_MS = 60000, /* The keeper ends the jail this much after we should have. */
};

typedef struct Episode {
    Premises premises;
    Visit *visits[SERVE_SLOTS];
    json_t *seen;    /* The key of every call that has started, so that none starts twice. */
    json_t *replies; /* The latest, by key. */
    json_t *waiting; /* By key: calls for which the interpreter or every slot is busy. */
    json_t *closer;  /* The message that asked to close. */
    int64_t opened_ms, active_ms;
    bool is_ready;
    RunResult ending; /* Has a reason once we have chosen to end it. */
} Episode;

#define END(episode, ...)                                                                          \
    run_result_set((episode)->premises.context->texts, &(episode)->ending, __VA_ARGS__)

static void reply_once(Episode *episode, const json_t *request, json_t *reply) {
    mailbox_reply(episode->premises.mailbox, request, reply);
    json_decref(reply);
}

/* Fetching a call's data, delivering it and saving all block this thread. */
static void excuse_others(const Episode *episode, int64_t since_ms) {
    int64_t stalled_ms = clock_steady_ms() - since_ms;
    for (unsigned slot = 0; slot < SERVE_SLOTS; slot++)
        if (episode->visits[slot])
            visit_excuse(episode->visits[slot], stalled_ms);
}

static void conclude(Episode *episode, unsigned slot, const RunResult *ending) {
    Visit *visit = TAKE(episode->visits[slot]);
    int64_t since_ms = clock_steady_ms();
    json_t *reply = visit_conclude(visit, ending);
    excuse_others(episode, since_ms);
    mailbox_reply(episode->premises.mailbox, visit->request, reply);
    if (json_object_size(episode->replies) >= REPLIES_KEPT)
        json_object_del(episode->replies, json_object_iter_key(json_object_iter(episode->replies)));
    json_object_set_new(episode->replies, message_text(visit->request, "key"), reply);
    episode->active_ms = clock_steady_ms();
    visit_free(visit);
}

static Visit *find_visit(const Episode *episode, const char *key) {
    for (unsigned slot = 0; slot < SERVE_SLOTS; slot++)
        if (episode->visits[slot] &&
            text_equal(message_text(episode->visits[slot]->request, "key"), key))
            return episode->visits[slot];
    return NULL;
}

/* Returns false if the call has to wait. */
static bool try_to_start(Episode *episode, json_t *request) {
    bool is_python = strcasecmp(message_kind(request), "python") == 0;
    unsigned slot = is_python ? INTERPRETER_SLOT : INTERPRETER_SLOT + 1;
    while (!is_python && slot + 1 < SERVE_SLOTS && episode->visits[slot])
        slot++;
    if (episode->visits[slot])
        return false;
    json_t *refusal = NULL;
    int64_t since_ms = clock_steady_ms();
    Visit *visit = visit_start(&episode->premises, request, slot, &refusal);
    excuse_others(episode, since_ms);
    episode->visits[slot] = visit;
    if (refusal)
        reply_once(episode, request, refusal);
    if (visit)
        json_object_set(episode->seen, message_text(request, "key"), json_true());
    return true;
}

static void start_waiting(Episode *episode) {
    const char *key;
    json_t *request;
    void *next;
    json_object_foreach_safe(episode->waiting, next, key, request) {
        if (try_to_start(episode, request))
            json_object_del(episode->waiting, key);
    }
}

static void take_call(Episode *episode, json_t *request) {
    const char *key = message_text(request, "key");
    Visit *visit = find_visit(episode, key);
    json_t *reply = json_object_get(episode->replies, key);
    if (visit)
        visit->heard_ms = clock_steady_ms();
    else if (reply)
        mailbox_reply(episode->premises.mailbox, request, reply);
    else if (json_object_get(episode->seen, key))
        reply_once(episode, request,
                   call_reply_new(STATUS_ERROR, "reply_lost",
                                  "The call ran once, but its reply was lost on the way."));
    else if (json_object_size(episode->waiting) < WAITING_MAX)
        json_object_set(episode->waiting, key, request);
}

static void take_cancellation(Episode *episode, const char *key) {
    Visit *visit = find_visit(episode, key);
    const json_t *waiting = key ? json_object_get(episode->waiting, key) : NULL;
    if (visit)
        visit_stop(visit, VISIT_CANCELLED);
    if (!waiting)
        return;
    reply_once(episode, waiting,
               call_reply_new(STATUS_CANCELLED, "cancelled", "The call was cancelled."));
    json_object_set(episode->seen, key, json_true());
    json_object_del(episode->waiting, key);
}

static json_t *describe(const Episode *episode) {
    const Premises *premises = &episode->premises;
    json_t *reply = call_reply_new(STATUS_OK, "ok", "The episode is open.");
    json_object_set_new(reply, "limits", limits_to_json(&premises->context->plan->program.limits));
    json_object_set_new(reply, "image_digest", json_string(premises->context->image->digest));
    return reply;
}

static void take_message(Episode *episode, json_t *request) {
    const char *kind = message_kind(request);
    const json_t *call = json_object_get(request, "call");
    const char *target = message_text(call, "target");
    Visit *visit = target ? find_visit(episode, target) : NULL;
    episode->active_ms = clock_steady_ms();
    if (text_equal(kind, "ready")) {
        reply_once(episode, request, describe(episode));
    } else if (text_equal(kind, "close")) {
        json_array_append(episode->closer, request);
        END(episode, STATUS_OK, "closed", "The episode was closed.");
    } else if (text_equal(kind, "cancel")) {
        take_cancellation(episode, target);
        reply_once(episode, request, call_reply_new(STATUS_OK, "ok", "The call is told to stop."));
    } else if (!text_equal(kind, "input")) {
        take_call(episode, request);
        if (!episode->ending.reason)
            start_waiting(episode);
    } else if (visit) {
        reply_once(episode, request, visit_take_input(visit, call));
    } else if (!target || json_object_get(episode->seen, target)) {
        reply_once(episode, request,
                   call_reply_new(STATUS_REJECTED, "call_ended", "That call is not running."));
    }
}

static void hear_server(Episode *episode) {
    ServeFrame frame;
    Bytes body;
    int r;
    while ((r = link_next(&episode->premises.link, &frame, &body)) > 0) {
        if (frame.type == SERVE_READY && !episode->is_ready)
            episode->active_ms = clock_steady_ms();
        episode->is_ready |= frame.type == SERVE_READY;
        if (frame.type == SERVE_END && frame.slot == INTERPRETER_SLOT)
            episode->premises.has_interpreter = false;
        Visit *visit = episode->visits[frame.slot];
        if (visit && visit_hear(visit, frame.type, body))
            conclude(episode, frame.slot, NULL);
    }
    if (r < 0)
        END(episode, STATUS_FAILED, "server_broken",
            "Something in the jail wrote over its command server's messages.");
}

/* Returns when it is next needed. */
static int64_t tend(Episode *episode) {
    const Plan *plan = episode->premises.context->plan;
    int64_t now_ms = clock_steady_ms(), end_ms = episode->opened_ms + plan->lifetime_ms;
    int64_t next_ms = end_ms;
    bool is_idle = true, is_busy = false;
    for (unsigned slot = 0; slot < SERVE_SLOTS; slot++) {
        Visit *visit = episode->visits[slot];
        if (!visit)
            continue;
        int64_t due_ms = visit_tend(visit, now_ms);
        next_ms = MIN(next_ms, due_ms);
        is_idle = false;
        is_busy |= !visit->call.interactive; /* That mostly waits for a person. */
    }
    int64_t millicpus = llround(1000 * plan->program.limits.cpus.value);
    mailbox_set_busy(episode->premises.mailbox, (Resources){is_busy, is_busy * millicpus});
    int64_t idle_end_ms =
        episode->active_ms + (episode->is_ready ? plan->idle_timeout_ms : START_TIMEOUT_MS);
    if (next_ms < 0)
        END(episode, STATUS_FAILED, "server_broken",
            "A call's processes could not be stopped, so the whole jail was.");
    else if (now_ms >= end_ms)
        END(episode, STATUS_TIMEOUT, "lifetime", "The episode reached its lifetime of %s.",
            duration_text(plan->lifetime_ms).text);
    else if (is_idle && now_ms >= idle_end_ms && episode->is_ready)
        END(episode, STATUS_CANCELLED, "idle_timeout", "The episode had no call for %s.",
            duration_text(plan->idle_timeout_ms).text);
    else if (is_idle && now_ms >= idle_end_ms)
        END(episode, STATUS_ERROR, "jail_failed", "The jail's command server did not start.");
    if (now_ms >= episode->active_ms + REPLY_KEPT_MS)
        json_object_clear(episode->replies);
    if (json_object_size(episode->replies))
        next_ms = MIN(next_ms, episode->active_ms + REPLY_KEPT_MS);
    return is_idle ? MIN(next_ms, idle_end_ms) : next_ms;
}

/* Returns once we have chosen to end the jail, or it has ended by itself. */
static void attend(Episode *episode) {
    Premises *premises = &episode->premises;
    enum { JAIL, CANCEL, SERVER, MAIL };
    struct pollfd fds[] = {
        [JAIL] = {jail_fd(premises->jail), POLLIN},
        [CANCEL] = {premises->context->cancel_fd, POLLIN},
        [SERVER] = {premises->link.fd},
        [MAIL] = {-1, POLLIN},
    };
    while (!fds[JAIL].revents && !episode->ending.reason) {
        start_waiting(episode);
        int64_t wait_ms = tend(episode) - clock_steady_ms();
        link_flush(&premises->link);
        fds[SERVER].events = premises->link.out.size ? POLLIN | POLLOUT : POLLIN;
        fds[MAIL].fd = episode->is_ready ? mailbox_fd(premises->mailbox) : -1;
        if (episode->ending.reason ||
            poll(fds, COUNT_OF(fds), (int)MAX(MIN(wait_ms, INT_MAX), 0)) < 0)
            continue;
        if (fds[SERVER].revents & ~POLLOUT) {
            if (!link_receive(&premises->link))
                fds[SERVER].fd = -1;
            hear_server(episode);
        }
        json_auto_t *messages = fds[MAIL].revents ? mailbox_take(premises->mailbox) : NULL;
        for (size_t i = 0; i < json_array_size(messages); i++)
            take_message(episode, json_array_get(messages, i));
        if (fds[CANCEL].revents)
            END(episode, STATUS_CANCELLED, "cancelled", "The episode was cancelled.");
    }
}

static Step server_step(Premises *premises, const Program *program, Limits *limits,
                        Result *result) {
    static const char *command[] = {SERVE_PROGRAM};
    StepContext *context = premises->context;
    *limits = context->plan->program.limits;
    limits->timeout_ms.value = context->plan->lifetime_ms + LIFETIME_MARGIN_MS;
    limits->processes.value += SERVE_OWN_PROCESSES;
    Step step = program_step(program, context, limits, (Strings){command, 1}, &context->arena);
    premises->user = program->user ?: "";
    step.kind = STEP_SERVER;
    step.variables.fixed = context->plan->secrets;
    step.scratch_exec = true;
    step.hosts = premises->job->allow_hosts;
    step.connections = &result->connections;
    return step;
}

static void run_jail(Episode *episode, const Program *program, Result *result) {
    Premises *premises = &episode->premises;
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) < 0) {
        result_set(result, STATUS_ERROR, "host_failed", "The worker could not make a socket: %m.");
        return;
    }
    premises->link.fd = sockets[0];
    Limits limits;
    Step step = server_step(premises, program, &limits, result);
    step.input_fd = &sockets[1];
    Running *running = step_start(premises->context, &step, &result->run);
    close(sockets[1]);
    if (!running)
        return;
    Party party = {0};
    step_join(running, &party);
    premises->jail = party.jail;
    episode->opened_ms = episode->active_ms = clock_steady_ms();
    attend(episode);
    jail_kill(premises->jail);
    jail_close(step_finish(running));
    premises->jail = NULL;
    const RunResult *ending = &episode->ending;
    if (ending->reason && (result->run.status != STATUS_ERROR ||
                           text_equal(result->run.reason, "host_out_of_memory")))
        result_set(result, ending->status, ending->reason, "%s", ending->message);
}

static void say_farewell(Episode *episode, const RunResult *run) {
    Premises *premises = &episode->premises;
    bool is_fault = run->status == STATUS_ERROR;
    RunResult last = {0};
    run_result_set(&premises->context->arena, &last, is_fault ? STATUS_ERROR : STATUS_REJECTED,
                   is_fault ? "episode_lost" : "episode_closed", "Episode %s is over. %s",
                   premises->job->id, run->message);
    for (unsigned slot = 0; slot < SERVE_SLOTS; slot++)
        if (episode->visits[slot])
            conclude(episode, slot, &last);
    json_t *farewell = call_reply_of(&last);
    const char *key;
    json_t *request;
    json_object_foreach (episode->waiting, key, request)
        mailbox_reply(premises->mailbox, request, farewell);
    for (size_t i = 0; i < json_array_size(episode->closer); i++)
        reply_once(episode, json_array_get(episode->closer, i), call_reply_of(run));
    mailbox_close(premises->mailbox, farewell);
}

void episode_serve(const Job *job, StepContext *context, const Program *program, Result *result,
                   CallRecords *calls) {
    Mailbox *mailbox;
    Error error;
    int r = mailbox_open(context->services->switchboard, job, &mailbox, &error);
    if (r == -EEXIST)
        result_set(result, STATUS_REJECTED, "id_in_use",
                   "Another episode is open under the id %s; give this one another.", job->id);
    else if (r < 0)
        result_set(result, STATUS_ERROR, "calls_unavailable", "The episode cannot take calls: %s.",
                   error.text);
    if (r < 0)
        return;
    CallJournal journal = {mailbox, context->services->blob_store, &result->arena, calls};
    Episode episode = {{job, context, NULL, {-1}, mailbox, journal, ""},
                       .seen = json_object(),
                       .replies = json_object(),
                       .waiting = json_object(),
                       .closer = json_array()};
    run_jail(&episode, program, result);
    say_farewell(&episode, &result->run);
    link_clear(&episode.premises.link);
    json_decref(episode.seen);
    json_decref(episode.replies);
    json_decref(episode.waiting);
    json_decref(episode.closer);
}
