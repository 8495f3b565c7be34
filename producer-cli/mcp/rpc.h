/* JSON-RPC 2.0 as MCP's stdio transport carries it: one message to a line. */
#pragma once

#include <jansson.h>

#include "common/base/memory.h"

enum {
    RPC_MAX_LINE_BYTES = 16 << 20,

    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
};

typedef struct Rpc {
    int input;
    int output;
    bool closed; /* The peer has gone, in either direction. */
    Buffer pending;
    size_t scanned;  /* How much of `pending` is known to hold no line end. */
    bool discarding; /* Inside a line that was too long. */
} Rpc;

void rpc_clear(Rpc *rpc);

/*
 * The next request or notification: an object with a string `method`, which the caller releases.
 * Lines that are not one are answered or dropped here. NULL when none came in time.
 */
json_t *rpc_receive(Rpc *rpc, int timeout_ms);

/* Takes `result`. */
void rpc_reply(Rpc *rpc, const json_t *request, json_t *result);
/* `request` is NULL when its id could not be read. */
void rpc_refuse(Rpc *rpc, const json_t *request, int code, const char *message);
