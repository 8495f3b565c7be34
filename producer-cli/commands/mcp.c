/* mayfly mcp: a code tool for agents. */
#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/commands/frame/command.h"
#include "producer-cli/commands/frame/job_options.h"
#include "producer-cli/mcp/stdio.h"

static const Option options[] = {
    {"local", NULL, "Run the code in this machine's jail, without Kafka or Redis"},
    {"episode", NULL, "Keep one jail, with a shell, a live interpreter and tools for files"},
    {0},
};

static int serve(Call *call, Error *error) {
    json_auto_t *template = json_object();
    AUTO(tool_free) Tool *tool = NULL;
    AUTO(client_close) Client *client = NULL;
    int r;
    if ((r = job_options_apply(call, template, error)) < 0 ||
        (r = tool_new(&tool, template, call->settings, error)) < 0 ||
        (r = client_open(&client, call->settings,
                         (ClientOptions){call_has(call, "local"), .one_at_a_time = true}, error)) <
            0)
        return r;

    AUTO(dialer_free)
    Dialer *dialer = call_has(call, "episode")
                         ? dialer_new(call->settings, call_has(call, "local"), client_loop(client))
                         : NULL;
    interrupt_catch();
    say("serving MCP on stdin and stdout, as session %s", tool_session(tool));
    mcp_serve_stdio(tool, client, dialer);
    return 0;
}

const Command command_mcp = {
    .name = "mcp",
    .operands = "",
    .summary = "Give an agent a code tool, as an MCP server on stdin and stdout",
    .details = "Each call runs in a fresh jail that starts with the files of the call before it.\n"
               "New images come back as images. The options apply to every call, and the model\n"
               "cannot change them.",
    .example = "mayfly mcp --timeout 20s --memory 1g --file sales.csv --session ticket-4711",
    .options = {options, job_options},
    .run = serve,
};
