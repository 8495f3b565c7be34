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

static void *run_job(void *client, Job *job, ClientReply *reply, void *context) {
    return client_run(client, job, reply, context);
}

static void on_job_cancelled(UNUSED void *context, UNUSED Result *none, const char *failure) {
    if (failure)
        say("could not cancel a job: %s", failure);
}

static void cancel_job(void *client, void *running) {
    ClientRequest *request = running;
    client_cancel(client, request->batch, request->id, on_job_cancelled, NULL);
    client_drop(client, request);
}

void mcp_serve_stdio(Tool *tool, Client *client, Dialer *dialer) {
    McpStdio stdio = {mcp_server_new(tool, (McpPorts){client, run_job, cancel_job})};
    Workshop *workshop = dialer ? workshop_new(tool, client, dialer) : NULL;
    mcp_server_use_workshop(stdio.server, workshop);
    stdio.lines = json_lines_new(client_loop(client), on_line, &stdio);
    while (json_lines_is_open(stdio.lines) && !interrupt_signal())
        client_turn(client);
    mcp_server_free(stdio.server);
    json_lines_free(stdio.lines);
    if (workshop)
        workshop_free(workshop);
    client_flush(client);
}
