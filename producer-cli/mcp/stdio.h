/* MCP's stdio transport: one message or batch to a line. */
#pragma once

#include "producer-cli/mcp/workshop.h"

/* Serves stdin and stdout until the peer leaves, and then cancels what is still running.
 * With a dialer, the conversation has an episode. */
void mcp_serve_stdio(Tool *tool, Client *client, Dialer *dialer);
