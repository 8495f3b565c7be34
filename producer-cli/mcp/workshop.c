#include "producer-cli/mcp/workshop.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/json_exact.h"
#include "common/base/text.h"
#include "producer-cli/mcp/content.h"

enum { CLOSE_WAIT_MS = 3000, ARGUMENTS_MAX = 2 };

/* Every argument is text, and is required. Each becomes one field of the call. */
static const struct WorkshopTool {
    const char *name, *kind, *description;
    struct {
        const char *name, *field, *description;
    } arguments[ARGUMENTS_MAX];
} tools[] = {
    {"shell",
     "exec",
     "Runs a shell command in a Linux sandbox. Files and background processes last from call to "
     "call; the working directory and shell variables do not.",
     {{"command", "command", "The command line."}}},
    {"python",
     "python",
     "Runs Python in the sandbox's one interpreter, whose variables last. It returns the output, "
     "the value of the last expression, and matplotlib's figures.",
     {{"code", "code", "The code."}}},
    {"read_file",
     "read",
     "Returns a text file or an image from the sandbox.",
     {{"path", "path", "The file."}}},
    {"write_file",
     "write",
     "Writes a text file in the sandbox, and makes the folders on the way.",
     {{"path", "path", "The file."}, {"content", "data", "All of its text."}}},
};

struct Workshop {
    Tool *tool;
    Client *client;
    Dialer *dialer;
    Opening *opening; /* Of the latest episode, or NULL. */
    bool is_open;
    bool has_lost_state; /* And the model has not been told. */
    bool may_reopen;     /* For this call. */

    json_t *call; /* Until it is answered. */
    Dialed *dialed;
    WorkshopDone *done;
    void *context;
};

static const struct WorkshopTool *find_tool(const char *name) {
    for (size_t i = 0; i < COUNT_OF(tools); i++)
        if (text_equal(tools[i].name, name))
            return &tools[i];
    return NULL;
}

bool workshop_has(const char *name) {
    return find_tool(name);
}

json_t *workshop_describe(const Workshop *workshop) {
    json_t *list = json_array();
    for (const struct WorkshopTool *tool = tools; tool < tools + COUNT_OF(tools); tool++) {
        json_t *properties = json_object(), *required = json_array();
        for (size_t i = 0; i < ARGUMENTS_MAX && tool->arguments[i].name; i++) {
            json_array_append_new(required, json_string(tool->arguments[i].name));
            json_object_set_new(properties, tool->arguments[i].name,
                                json_pack("{ss ss}", "type", "string", "description",
                                          tool->arguments[i].description));
        }
        AUTO(buffer_clear) Buffer text = {0};
        buffer_printf(&text, "%s", tool->description);
        if (tool == tools)
            tool_append_terms(workshop->tool, &text);
        json_array_append_new(list, json_pack("{ss ss s{ss so so sb}}", "name", tool->name,
                                              "description", text.data, "inputSchema", "type",
                                              "object", "properties", properties, "required",
                                              required, "additionalProperties", false));
    }
    return list;
}

static void answer(Workshop *workshop, const json_t *reply) {
    json_t *content = content_of_reply(reply, tool_large_data(workshop->tool),
                                       workshop->has_lost_state && workshop->is_open);
    workshop->has_lost_state &= !workshop->is_open;
    json_decref(TAKE(workshop->call));
    workshop->done(workshop->context, json_pack("{so sb}", "content", content, "isError",
                                                reply_status(reply) != STATUS_OK));
}

static json_t *proceed(Workshop *workshop);

static void on_reply(void *context, json_t *message) {
    Workshop *workshop = context;
    const json_t *reply = json_object_get(message, "reply");
    const char *reason = reply_text(reply, "reason");
    workshop->dialed = NULL;
    if (text_starts_with(reason, "episode_") || text_equal(reason, "unknown_episode")) {
        workshop->is_open = false;
        workshop->has_lost_state = true;
    }
    /* A call that has a number may have run, and is not made again. */
    bool never_ran = text_equal(reason, "episode_closed") && !json_object_get(reply, "number");
    bool reopens = never_ran && workshop->may_reopen;
    json_auto_t *failure = reopens ? proceed(workshop) : NULL;
    if (!reopens || failure)
        answer(workshop, reply);
}

static void send_call(Workshop *workshop) {
    json_t *message =
        json_pack("{ss sO}", "to", workshop->opening->address, "call", workshop->call);
    workshop->dialed = dialer_call(workshop->dialer, message, DIAL_ONCE, on_reply, workshop);
}

static void on_opened(void *context, json_t *reply) {
    Workshop *workshop = context;
    workshop->is_open = reply_status(reply) == STATUS_OK;
    if (workshop->call && workshop->is_open)
        send_call(workshop);
    else if (workshop->call)
        answer(workshop, reply);
}

static json_t *proceed(Workshop *workshop) {
    if (workshop->is_open) {
        send_call(workshop);
        return NULL;
    }
    workshop->may_reopen = false;
    if (workshop->opening && workshop->opening->knock)
        return NULL;
    Job *job;
    Error error;
    if (tool_make_episode(workshop->tool, &job, &error) < 0)
        return tool_failure(error.text);
    if (workshop->opening)
        opening_free(workshop->opening);
    workshop->opening = opening_start(workshop->client, workshop->dialer, job, on_opened, workshop);
    return NULL;
}

json_t *workshop_call(Workshop *workshop, const char *name, json_t *arguments, WorkshopDone *done,
                      void *context) {
    const struct WorkshopTool *tool = find_tool(name);
    json_auto_t *call = json_pack("{ss}", "kind", tool->kind);
    size_t count = 0;
    for (; count < ARGUMENTS_MAX && tool->arguments[count].name; count++) {
        json_t *value = json_object_get(arguments, tool->arguments[count].name);
        AUTO(free)
        char *cause = xasprintf("%s: must be a JSON string", tool->arguments[count].name);
        if (!json_is_string(value) || json_exact_number(value))
            return tool_failure(cause);
        json_object_set(call, tool->arguments[count].field, value);
    }
    if (json_object_size(arguments) > count)
        return tool_failure("This tool takes only the arguments that it lists.");
    if (text_equal(tool->kind, "read"))
        json_object_set_new(call, "limit", json_integer(CONTENT_IMAGE_MAX_BYTES));
    workshop->call = TAKE(call);
    workshop->done = done;
    workshop->context = context;
    workshop->may_reopen = true;
    json_t *failure = proceed(workshop);
    if (failure)
        json_decref(TAKE(workshop->call));
    return failure;
}

void workshop_cancel(Workshop *workshop) {
    if (workshop->dialed) {
        dialed_cancel(workshop->dialed);
        dialed_drop(TAKE(workshop->dialed));
    }
    json_decref(TAKE(workshop->call));
}

Workshop *workshop_new(Tool *tool, Client *client, Dialer *dialer) {
    Workshop *workshop = xcalloc(1, sizeof *workshop);
    *workshop = (Workshop){tool, client, dialer};
    return workshop;
}

void workshop_free(Workshop *workshop) {
    Opening *opening = workshop->opening;
    if (workshop->is_open)
        dialer_call(workshop->dialer,
                    json_pack("{ss s{ss}}", "to", opening->address, "call", "kind", "close"),
                    DIAL_ONCE, NULL, NULL);
    for (int64_t end_ms = clock_steady_ms() + CLOSE_WAIT_MS;
         workshop->is_open && opening->running && clock_steady_ms() < end_ms;)
        client_turn(workshop->client);
    if (opening)
        opening_free(opening);
    free(workshop);
}
