#include "common/base/text.h"
#include "producer-cli/commands/episode/session.h"

static const Option options[] = {LOCAL_EPISODE_OPTION, {0}};

static int stop(Call *call, UNUSED Error *error) {
    AUTO(session_close) EpisodeSession session;
    session_open(&session, call, NULL, NULL);
    int code = 0;
    FOR_EACH (id, call->operands) {
        session.id = *id;
        const json_t *reply = session_ask(&session, json_pack("{ss}", "kind", "close"));
        if (reply_status(reply) != STATUS_OK)
            say("%s", reply_text(reply, "message"));
        if (reply_status(reply) != STATUS_OK &&
            !text_equal(reply_text(reply, "reason"), "episode_closed"))
            code = EXIT_INCOMPLETE;
    }
    return code;
}

const Command command_stop = {
    .name = "stop",
    .operands = "ID...",
    .summary = "Close episodes, and destroy their jails",
    .details = "Exits 0 if each is closed now, and 1 if one is unknown or was lost.",
    .example = "mayfly stop $box",
    .options = {options},
    .operands_min = 1,
    .operands_max = OPERANDS_ANY,
    .run = stop,
};
