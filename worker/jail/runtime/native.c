#include "worker/jail/runtime/native.h"

#include <sys/socket.h>

#include "worker/jail/inside/confine.h"
#include "worker/jail/inside/reaper.h"
#include "worker/jail/must.h"

void native_prepare(RuntimeState *state) {
    if (state->template && template_fork(state->template, state->cgroup, &state->command))
        return;
    state->template = NULL;
    confine_heirs(state->account != NULL);
}

void native_start(RuntimeState *state, const JailMessage *request) {
    if (state->template) {
        must_send(state->command.socket, request);
        return;
    }
    JailPlan plan = must_map_plan(request);
    AUTO(free) char **env = state->account ? account_environment(state->account, plan.env) : NULL;
    plan.env = env ?: plan.env;
    state->command = command_spawn(state->filter, state->account, request, &plan, state->keeper);
    jail_plan_unmap(&plan);
}

/* The keeper has to know this even if it never hears from us again. */
static void relay_warmth(const RuntimeState *state) {
    int socket = state->command.socket;
    JailMessage note;
    if (jail_message_receive(socket, &note, MSG_PEEK) == 0 && note.type == JAIL_MESSAGE_WARM) {
        must_receive(socket, JAIL_MESSAGE_WARM);
        must_send(state->keeper, &note);
    }
}

JailOutcome native_wait(RuntimeState *state, uint64_t started_us) {
    if (state->template)
        relay_warmth(state);
    return reaper_wait(&state->command, state->keeper, started_us);
}
