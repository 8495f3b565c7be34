/*
 * One MCP conversation, with one tool, apart from any transport. Calls run one after another, since
 * each starts from the files that the last one left. Other requests are served meanwhile.
 */
#pragma once

#include "producer-cli/client/client.h"
#include "producer-cli/mcp/rpc.h"
#include "producer-cli/mcp/workshop.h"

typedef struct McpServer McpServer;

/* How it runs jobs, one at a time. */
typedef struct McpPorts {
    void *context;
    /* As client_run(). It returns what `cancel` takes, after which no reply comes. */
    void *(*run)(void *context, Job *job, ClientReply *reply, void *reply_context);
    void (*cancel)(void *context, void *running);
} McpPorts;

/* `tool` must outlive it. */
McpServer *mcp_server_new(Tool *tool, McpPorts ports);
/* Offers its tools in place of the one. It must outlive the server. */
void mcp_server_use_workshop(McpServer *server, Workshop *workshop);
/* Drops the calls that wait, and cancels the one that runs. */
void mcp_server_free(McpServer *server);

/* Takes a message or a batch. `answer` is called once, now or from the client's loop. */
void mcp_server_receive(McpServer *server, Bytes text, RpcAnswer *answer, void *channel);
