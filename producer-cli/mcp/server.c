#include "producer-cli/mcp/server.h"

#include <string.h>

#include "common/base/text.h"

enum { WAITING_CALLS_MAX = 32 };

/* Newest first. Later revisions have no handshake, and their clients fall back to these. */
static const char *const revisions[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};

struct McpServer {
    Tool *tool;
    McpPorts ports;
    RpcRequest calls[WAITING_CALLS_MAX]; /* Unanswered tools/call requests, oldest first. */
    size_t call_count;
    void *running; /* The first call's job, once it is sent. */
    Workshop *workshop;
    bool is_in_workshop; /* The first call is. */
};

static json_t *parameter(RpcRequest request, const char *name) {
    return json_object_get(json_object_get(request.message, "params"), name);
}

static RpcRequest take_call(McpServer *server, size_t index) {
    RpcRequest call = server->calls[index];
    memmove(server->calls + index, server->calls + index + 1,
            (--server->call_count - index) * sizeof call);
    return call;
}

static void on_result(void *context, Result *taken, const char *failure);

static void start_next_call(McpServer *server);

static void on_workshop_answer(void *context, json_t *answer) {
    McpServer *server = context;
    server->is_in_workshop = false;
    rpc_reply(take_call(server, 0), answer);
    start_next_call(server);
}

static void start_next_call(McpServer *server) {
    while (server->workshop && !server->is_in_workshop && server->call_count) {
        json_t *failure =
            workshop_call(server->workshop, json_string_value(parameter(server->calls[0], "name")),
                          parameter(server->calls[0], "arguments"), on_workshop_answer, server);
        server->is_in_workshop = !failure;
        if (failure)
            rpc_reply(take_call(server, 0), failure);
    }
    while (!server->workshop && !server->running && server->call_count) {
        Error error;
        Job *job;
        if (tool_make_job(server->tool, parameter(server->calls[0], "arguments"), &job, &error) < 0)
            rpc_reply(take_call(server, 0), tool_failure(error.text));
        else
            server->running = server->ports.run(server->ports.context, job, on_result, server);
    }
}

static void on_result(void *context, Result *taken, const char *failure) {
    McpServer *server = context;
    AUTO(result_free) Result *result = taken;
    server->running = NULL;
    rpc_reply(take_call(server, 0),
              result ? tool_answer(server->tool, result) : tool_failure(failure));
    start_next_call(server);
}

/* A cancelled request gets no answer, and its job's files are not kept. */
static void drop_call(McpServer *server, size_t index) {
    if (index == 0 && server->running)
        server->ports.cancel(server->ports.context, TAKE(server->running));
    if (index == 0 && server->is_in_workshop)
        workshop_cancel(server->workshop);
    server->is_in_workshop &= index > 0;
    rpc_drop(take_call(server, index));
}

static void on_initialize(UNUSED McpServer *server, RpcRequest request) {
    const char *revision = revisions[0];
    for (size_t i = 0; i < COUNT_OF(revisions); i++)
        if (text_equal(json_string_value(parameter(request, "protocolVersion")), revisions[i]))
            revision = revisions[i];
    rpc_reply(request,
              json_pack("{ss s{s{}} s{ss ss}}", "protocolVersion", revision, "capabilities",
                        "tools", "serverInfo", "name", "mayfly", "version", MAYFLY_VERSION));
}

static void on_ping(UNUSED McpServer *server, RpcRequest request) {
    rpc_reply(request, json_object());
}

static void on_list(McpServer *server, RpcRequest request) {
    rpc_reply(request, json_pack("{so}", "tools",
                                 server->workshop ? workshop_describe(server->workshop)
                                                  : json_pack("[o]", tool_describe(server->tool))));
}

static void on_call(McpServer *server, RpcRequest request) {
    const char *name = json_string_value(parameter(request, "name"));
    if (server->workshop && !workshop_has(name))
        rpc_refuse(request, RPC_INVALID_PARAMS, "There is no such tool.");
    else if (!server->workshop && !text_equal(name, TOOL_NAME))
        rpc_refuse(request, RPC_INVALID_PARAMS, "The only tool is " TOOL_NAME ".");
    else if (request.is_mended)
        rpc_reply(request, tool_failure("The call was not run: it holds a lone surrogate, bytes "
                                        "that are not UTF-8, or a NUL in a name."));
    else if (server->call_count == WAITING_CALLS_MAX)
        rpc_reply(request, tool_failure("Too many calls are waiting their turn."));
    else
        server->calls[server->call_count++] = request;
}

static void on_notification(McpServer *server, const char *name, RpcRequest notification) {
    for (size_t i = 0; text_equal(name, "notifications/cancelled") && i < server->call_count; i++) {
        if (json_equal(json_object_get(server->calls[i].message, "id"),
                       parameter(notification, "requestId"))) {
            drop_call(server, i);
            break;
        }
    }
    rpc_drop(notification);
}

static const struct Method {
    const char *name;
    void (*serve)(McpServer *server, RpcRequest request);
} methods[] = {
    {"initialize", on_initialize},
    {"ping", on_ping},
    {"tools/list", on_list},
    {"tools/call", on_call},
};

static void dispatch(void *server, RpcRequest request) {
    const char *name = json_string_value(json_object_get(request.message, "method"));
    if (!json_object_get(request.message, "id")) {
        on_notification(server, name, request);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (text_equal(name, methods[i].name)) {
            methods[i].serve(server, request);
            return;
        }
    }
    rpc_refuse(request, RPC_METHOD_NOT_FOUND, "Method not found.");
}

void mcp_server_receive(McpServer *server, Bytes text, RpcAnswer *answer, void *channel) {
    rpc_receive(text, dispatch, server, answer, channel);
    start_next_call(server);
}

McpServer *mcp_server_new(Tool *tool, McpPorts ports) {
    McpServer *server = xcalloc(1, sizeof *server);
    *server = (McpServer){tool, ports};
    return server;
}

void mcp_server_use_workshop(McpServer *server, Workshop *workshop) {
    server->workshop = workshop;
}

void mcp_server_free(McpServer *server) {
    while (server->call_count)
        drop_call(server, server->call_count - 1);
    free(server);
}
