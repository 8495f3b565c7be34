#include "producer-cli/mcp/server.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/mcp/rpc.h"

enum {
    WAITING_CALLS_MAX = 32,
    BUSY_POLL_MS = 20, /* How late the client is heard while a job runs. */
    IDLE_POLL_MS = 500,
};

/* Newest first. Later revisions have no handshake, and their clients fall back to these. */
static const char *const revisions[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};

typedef struct McpServer {
    Rpc rpc;
    Tool *tool;
    Session *session;
    json_t *calls; /* Unanswered tools/call requests, oldest first. */
    Job *running;  /* The first call's job, once it is sent. */
} McpServer;

static json_t *parameter(const json_t *request, const char *name) {
    return json_object_get(json_object_get(request, "params"), name);
}

static void remove_call(McpServer *server, size_t index) {
    if (index == 0 && server->running)
        job_free(TAKE(server->running));
    json_array_remove(server->calls, index);
}

static void finish_call(McpServer *server, json_t *answer) {
    rpc_reply(&server->rpc, json_array_get(server->calls, 0), answer);
    remove_call(server, 0);
}

static void cancel_job(McpServer *server) {
    Error error;
    Job *job = server->running;
    if (job && session_cancel(server->session, job->batch, job->id, &error) < 0)
        say("could not cancel job %s: %s", job->id, error.text);
}

static void on_initialize(McpServer *server, json_t *request) {
    const char *revision = revisions[0];
    for (size_t i = 0; i < COUNT_OF(revisions); i++)
        if (text_equal(json_string_value(parameter(request, "protocolVersion")), revisions[i]))
            revision = revisions[i];
    rpc_reply(&server->rpc, request,
              json_pack("{ss s{s{}} s{ss ss}}", "protocolVersion", revision, "capabilities",
                        "tools", "serverInfo", "name", "mayfly", "version", MAYFLY_VERSION));
}

static void on_ping(McpServer *server, json_t *request) {
    rpc_reply(&server->rpc, request, json_object());
}

static void on_list(McpServer *server, json_t *request) {
    rpc_reply(&server->rpc, request, json_pack("{s[o]}", "tools", tool_describe(server->tool)));
}

static void on_call(McpServer *server, json_t *request) {
    if (!text_equal(json_string_value(parameter(request, "name")), TOOL_NAME))
        rpc_refuse(&server->rpc, request, RPC_INVALID_PARAMS, "The only tool is " TOOL_NAME ".");
    else if (json_array_size(server->calls) >= WAITING_CALLS_MAX)
        rpc_reply(&server->rpc, request, tool_failure("Too many calls are waiting their turn."));
    else
        json_array_append(server->calls, request);
}

/* A cancelled request gets no answer, and its job's files are not kept. */
static void on_cancelled(McpServer *server, const json_t *notification) {
    size_t index;
    json_t *call;
    json_array_foreach (server->calls, index, call) {
        if (!json_equal(json_object_get(call, "id"), parameter(notification, "requestId")))
            continue;
        if (index == 0)
            cancel_job(server);
        remove_call(server, index);
        return;
    }
}

static const struct Method {
    const char *name;
    void (*serve)(McpServer *server, json_t *request);
} methods[] = {
    {"initialize", on_initialize},
    {"ping", on_ping},
    {"tools/list", on_list},
    {"tools/call", on_call},
};

static void dispatch(McpServer *server, json_t *message) {
    const char *name = json_string_value(json_object_get(message, "method"));
    if (!json_object_get(message, "id")) {
        if (text_equal(name, "notifications/cancelled"))
            on_cancelled(server, message);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (text_equal(name, methods[i].name)) {
            methods[i].serve(server, message);
            return;
        }
    }
    rpc_refuse(&server->rpc, message, RPC_METHOD_NOT_FOUND, "Method not found.");
}

static void start_call(McpServer *server) {
    Error error;
    json_t *arguments = parameter(json_array_get(server->calls, 0), "arguments");
    if (tool_make_job(server->tool, arguments, &server->running, &error) < 0 ||
        session_send(server->session, job_copy(server->running), &error) < 0)
        finish_call(server, tool_failure(error.text));
}

static void await_call(McpServer *server) {
    Error error;
    AUTO(result_free) Result *result = NULL;
    int r = session_await(server->session, server->running, BUSY_POLL_MS, &result, &error);
    if (r != 0)
        finish_call(server, r < 0 ? tool_failure(error.text) : tool_answer(server->tool, result));
}

/* Keeps up with a fleet's results topic, so that the next call need not read through it. */
static void pass_over_results(McpServer *server) {
    AUTO(result_free) Result *unwanted = NULL;
    session_receive(server->session, BUSY_POLL_MS, &unwanted, NULL);
}

void mcp_serve(Tool *tool, Session *session) {
    json_auto_t *calls = json_array();
    McpServer server = {.rpc = {.input = STDIN_FILENO, .output = STDOUT_FILENO},
                        .tool = tool,
                        .session = session,
                        .calls = calls};
    for (;;) {
        json_auto_t *message = rpc_receive(&server.rpc, json_array_size(calls) ? 0 : IDLE_POLL_MS);
        if (message)
            dispatch(&server, message);
        else if (server.rpc.closed || interrupt_signal())
            break;
        else if (server.running)
            await_call(&server);
        else if (json_array_size(calls) > 0)
            start_call(&server);
        else
            pass_over_results(&server);
    }
    cancel_job(&server);
    remove_call(&server, 0);
    rpc_clear(&server.rpc);
}
