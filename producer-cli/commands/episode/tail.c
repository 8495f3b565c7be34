#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "producer-cli/client/calls/running.h"
#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/client/records/history.h"
#include "producer-cli/commands/episode/session.h"
#include "producer-cli/commands/output/as_program.h"

enum { RESULT_WAIT_MS = 5000, RESULT_PAUSE_US = 200000 };

static const Option options[] = {
    {"local", NULL, "The job was started with --local"},
    {"batch", "NAME", "The job's batch, if several that run have its id"},
    {0},
};

/* Returns a refusal, or else sets `address` and `found_batch`, unless no such job runs. */
static int find_address(Call *call, const char **address, const char **found_batch, Error *error) {
    const char *id = call->operands.items[0], *batch = call_value(call, "batch");
    json_auto_t *jobs = NULL;
    int r = running_list(call->settings, call_has(call, "local"), &jobs, error);
    size_t i;
    const json_t *job;
    json_array_foreach (jobs, i, job) {
        const char *its_batch = reply_text(job, "batch");
        if (!text_equal(reply_text(job, "id"), id) || (batch && !text_equal(its_batch, batch)))
            continue;
        if (*address)
            return error_set(error, -EINVAL, "several jobs run as %s; give --batch", id);
        bool is_episode = json_is_true(json_object_get(job, "episode"));
        *address = address_of(is_episode ? NULL : its_batch, id, &call->arena);
        *found_batch = *its_batch ? arena_text(&call->arena, its_batch) : NULL;
    }
    return r;
}

/* A result is published a little after its job has ended. */
static int find_audit(Call *call, const char *batch, bool has_ended, Audit **audit, Error *error) {
    int64_t end_ms = clock_steady_ms() + (has_ended ? RESULT_WAIT_MS : 0);
    for (;; usleep(RESULT_PAUSE_US)) {
        int r = history_find_audit(call->settings, call_has(call, "local"), batch,
                                   call->operands.items[0], audit, error);
        if (r != -ENOENT || clock_steady_ms() >= end_ms || interrupt_signal())
            return r;
    }
}

static int tail(Call *call, Error *error) {
    const char *id = call->operands.items[0], *batch = call_value(call, "batch");
    const char *address = NULL;
    int r = find_address(call, &address, &batch, error);
    if (r < 0)
        return r;
    /* The list is up to a second old. */
    AUTO(session_close) EpisodeSession session;
    session_open(&session, call, NULL, address ?: address_of(batch, id, &call->arena));
    session_send(&session, json_pack("{ss}", "kind", "tail"), DIAL_ONCE);
    while (!session.reply && !session.is_cancelled)
        session_turn(&session);
    if (session.is_cancelled)
        return -EPIPE;
    const char *reason = reply_text(session.reply, "reason");
    bool has_ended = text_equal(reason, "ended");
    bool is_absent = has_ended || text_equal(reason, "unknown_episode");
    if (session.has_printed || !is_absent)
        return text_equal(reason, "episode_closed") ? 0 : session_check(&session, error);

    AUTO(audit_free) Audit *audit = NULL;
    r = find_audit(call, batch, has_ended, &audit, error);
    if (r == -ENOENT && has_ended)
        return error_set(error, r, "%s has stopped running, but has no result yet", id);
    if (r == -ENOENT)
        return error_set(error, r,
                         address ? "%s was not started with stream, so it cannot be followed"
                                 : "no job streams as %s, and none has ended under that id",
                         id);
    if (r == 0)
        as_program_print(audit->result);
    return r;
}

const Command command_tail = {
    .name = "tail",
    .operands = "ID",
    .summary = "Follow the output of a job or an episode that streams",
    .details = "It starts with what was printed so far, and ends with the job. For a job that has\n"
               "ended, it prints what the result holds.",
    .example = "mayfly tail --batch nightly 17",
    .options = {options},
    .operands_min = 1,
    .operands_max = 1,
    .run = tail,
};
