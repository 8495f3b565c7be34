#include "producer-cli/commands/episode/follow.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "producer-cli/client/batch/batch.h"
#include "producer-cli/client/host/interrupt.h"

enum { LAST_OUTPUT_MS = 5000, SUMMARY_BYTES = 60 };

int follow_job(Call *call, Client *client, Job *job, Result **out, Error *error) {
    AUTO(session_close) EpisodeSession session;
    session_open(&session, call, client, job_address(job, &call->arena));
    session_send(&session, json_pack("{ss}", "kind", "tail"), DIAL_UNTIL_OPEN);
    int r = client_run_and_wait(client, job, out, error);
    if (r < 0 || !session.has_printed)
        return r;
    for (int64_t end_ms = clock_steady_ms() + LAST_OUTPUT_MS;
         !session.reply && clock_steady_ms() < end_ms;)
        client_turn(client);
    /* The output of a second attempt, or whatever a broken line has missed, is still to come. */
    if (reply_status(session.reply) == STATUS_OK && (*out)->attempt == 1)
        (*out)->run.out = (*out)->run.err = (Stream){0};
    else
        say("following was cut short; the output that the result holds comes next");
    return 0;
}

static const char *outcome_text(const char *status, const json_t *exit_code, Arena *arena) {
    return json_is_integer(exit_code)
               ? arena_printf(arena, "%s, exit code %lld", status, json_integer_value(exit_code))
               : arena_text(arena, status);
}

static const char *call_title(const EpisodeCall *call, size_t index, Arena *arena) {
    Bytes text = call->code.data ? call->code
                                 : bytes_of(call->command ?: call->path
                                            ?: call->argv.count ? call->argv.items[0]
                                                                : "");
    text.size = utf8_valid_prefix(
        (Bytes){text.data, text.size < SUMMARY_BYTES ? text.size : SUMMARY_BYTES});
    return arena_printf(arena, "call %zu (%s %.*s)", index + 1, call_kind_name(call->kind),
                        (int)text.size, text.data);
}

/* The record has only the start and the end of long output, and then a hash must do. */
static Difference output_difference(const CallRecord *record, const json_t *reply, Arena *arena) {
    AUTO(buffer_clear) Buffer out = {0};
    AUTO(buffer_clear) Buffer err = {0};
    buffer_append(&out, reply_text(reply, "stdout"),
                  json_string_length(json_object_get(reply, "stdout")));
    buffer_printf(&out, "%s", reply_text(reply, "value"));
    buffer_printf(&err, "%s", reply_text(reply, "stderr"));
    Result before = {.run = {.out = {record->out}, .err = {record->err}}};
    Result after = {.run = {.out = {buffer_bytes(&out)}, .err = {buffer_bytes(&err)}}};
    Differences found = differences_between(&before, &after, arena);
    if (found.count && !strstr(found.items[0].before, " bytes omitted ...]") &&
        record->out.size + record->err.size > 0 && out.size + err.size < CALL_EXCERPT_BYTES)
        return found.items[0];
    return (Difference){"the SHA-256 of its output", record->output_sha256,
                        arena_text(arena, reply_text(reply, "output_sha256"))};
}

static Difference difference_in(const CallRecord *record, const json_t *reply, Arena *arena) {
    json_auto_t *exit_code = record->exit_code.set ? json_integer(record->exit_code.value) : NULL;
    const char *before = outcome_text(record->status, exit_code, arena);
    const char *after =
        outcome_text(reply_text(reply, "status"), json_object_get(reply, "exit_code"), arena);
    if (!text_equal(before, after))
        return (Difference){"status", before,
                            arena_printf(arena, "%s: %s", after, reply_text(reply, "message"))};
    if (text_equal(record->output_sha256, reply_text(reply, "output_sha256")))
        return (Difference){0};
    return output_difference(record, reply, arena);
}

/* A call that was cut short runs as long as it did then, and has no outcome to compare. */
static json_t *call_again(const CallRecord *record, bool *has_outcome) {
    EpisodeCall call = record->call;
    call.stream = call.interactive = false;
    *has_outcome = record->status && !text_equal(record->reason, "cancelled") &&
                   !text_starts_with(record->reason ?: "", "episode_");
    if (!*has_outcome && record->wall_ms.set)
        call.timeout_ms = some_long(record->wall_ms.value + 1);
    return call_to_json(&call);
}

int follow_calls(Call *call, Client *client, Job *job, CallRecords calls, Differences *differences,
                 Result **out, Error *error) {
    job->id = arena_printf(&job->arena, "%.20s", random_id().hex);
    int r = job_prepare(job, call->settings, error);
    if (r < 0) {
        job_free(job);
        return r;
    }
    AUTO(session_close) EpisodeSession session;
    session_open(&session, call, client, NULL);
    AUTO(opening_free) Opening *opening = NULL;
    if ((r = session_start(&session, client, job, &opening, error)) < 0)
        return r;
    for (size_t i = 0; i < calls.count && !differences->count && !interrupt_signal(); i++) {
        const CallRecord *record = &calls.items[i];
        bool has_outcome;
        if (record->call.kind == CALL_SAVE)
            continue;
        const json_t *reply = session_ask(&session, call_again(record, &has_outcome));
        Difference found =
            has_outcome ? difference_in(record, reply, &call->arena) : (Difference){0};
        if (!found.what)
            continue;
        found.what = arena_printf(&call->arena, "%s: %s",
                                  call_title(&record->call, i, &call->arena), found.what);
        *LIST_ADD(&call->arena, differences) = found;
    }
    session_ask(&session, json_pack("{ss}", "kind", "close"));
    while (opening->running && !interrupt_signal())
        client_turn(client);
    *out = TAKE(opening->result);
    return *out && !interrupt_signal() ? 0 : error_set(error, -EIO, "the replay did not end");
}
