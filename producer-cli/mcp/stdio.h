/* MCP's stdio transport: one message or batch to a line. */
#pragma once

#include "producer-cli/client/client.h"
#include "producer-cli/mcp/tool.h"

/* Serves stdin and stdout until the peer leaves, and then cancels what is still running. */
void mcp_serve_stdio(Tool *tool, Client *client);
