#include "producer-cli/mcp/stdio.h"

#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/client/host/json_lines.h"
#include "producer-cli/mcp/server.h"

typedef struct McpStdio {
    McpServer *server;
    JsonLines *lines;
} McpStdio;

static void on_answer(void *lines, const json_t *answer) {
    if (answer)
        json_lines_write(lines, answer);
}

static void on_line(void *context, Bytes line) {
    const McpStdio *stdio = context;
    if (line.data) {
        mcp_server_receive(stdio->server, line, on_answer, stdio->lines);
        return;
    }
    json_auto_t *refusal = rpc_error(RPC_INVALID_REQUEST, "The message is larger than 16 MiB.");
    json_lines_write(stdio->lines, refusal);
}

void mcp_serve_stdio(Tool *tool, Client *client) {
    McpStdio stdio = {mcp_server_new(tool, client)};
    stdio.lines = json_lines_new(client_loop(client), on_line, &stdio);
    while (json_lines_is_open(stdio.lines) && !interrupt_signal())
        client_turn(client);
    mcp_server_free(stdio.server);
    json_lines_free(stdio.lines);
    client_flush(client);
}
