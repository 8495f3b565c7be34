/*
 * The MCP server: one client, one tool. Calls run one after another, since each starts from the
 * files that the last one left. Other requests and cancellations are served meanwhile.
 */
#pragma once

#include "producer-cli/client/session/session.h"
#include "producer-cli/mcp/tool.h"

/* Serves stdin and stdout until the client leaves, and then cancels what is still running. */
void mcp_serve(Tool *tool, Session *session);
