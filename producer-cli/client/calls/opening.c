#include "producer-cli/client/calls/opening.h"

static void on_answer(void *context, json_t *message) {
    Opening *opening = context;
    json_t *reply = json_object_get(message, "reply");
    opening->knock = NULL;
    if (reply_status(reply) != STATUS_OK)
        client_cancel(opening->client, opening->batch, opening->id, NULL, NULL);
    opening->done(opening->context, reply);
}

static void on_result(void *context, Result *result, const char *failure) {
    Opening *opening = context;
    opening->result = result;
    opening->running = NULL;
    if (!opening->knock)
        return;
    dialed_drop(TAKE(opening->knock));
    json_auto_t *reply =
        !result ? call_reply_new(STATUS_ERROR, "calls_unavailable", "%s", failure)
        : status_is_verdict(result->run.status)
            ? call_reply_new(STATUS_REJECTED, "episode_closed", "Episode %s is over. %s",
                             opening->id, result->run.message)
            : call_reply_of(&result->run);
    opening->done(opening->context, reply);
}

Opening *opening_start(Client *client, Dialer *dialer, Job *job, OpeningDone *done, void *context) {
    Opening *opening = xcalloc(1, sizeof *opening);
    *opening = (Opening){client, done, context};
    opening->id = arena_text(&opening->arena, job->id);
    opening->batch = arena_text(&opening->arena, job->batch);
    opening->address = job_address(job, &opening->arena);
    json_t *message = json_pack("{ss ss s{ss}}", "to", opening->address, "batch", job->batch,
                                "call", "kind", "ready");
    opening->running = client_run(client, job, on_result, opening);
    opening->knock = dialer_call(dialer, message, DIAL_UNTIL_OPEN, on_answer, opening);
    return opening;
}

void opening_free(Opening *opening) {
    if (opening->knock) {
        dialed_drop(opening->knock);
        client_cancel(opening->client, opening->batch, opening->id, NULL, NULL);
    }
    if (opening->running)
        client_drop(opening->client, opening->running);
    result_free(opening->result);
    arena_clear(&opening->arena);
    free(opening);
}
