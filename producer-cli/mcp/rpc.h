/*
 * JSON-RPC 2.0 for a server, apart from any transport. One text holds a message or a batch of them,
 * and gets one answer, once each of its requests has been dealt with.
 */
#pragma once

#include <jansson.h>

#include "common/base/memory.h"

enum {
    RPC_BATCH_MAX = 1000,

    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
};

/* Borrows `answer`, which is NULL if none is due, as for a notification. */
typedef void RpcAnswer(void *channel, const json_t *answer);

typedef struct RpcRequest {
    json_t *message; /* An object with a string `method`. A notification has no `id`. */
    bool is_mended;  /* Its text had what a JSON library cannot hold, such as a lone surrogate. */
    struct RpcExchange *exchange;
} RpcRequest;

/* Must end the request, now or later, with one of the three functions below. */
typedef void RpcServe(void *server, RpcRequest request);

/* Serves each request and notification in `text`, and refuses whatever else it holds. */
void rpc_receive(Bytes text, RpcServe *serve, void *server, RpcAnswer *answer, void *channel);

/* Takes `result`. */
void rpc_reply(RpcRequest request, json_t *result);
void rpc_refuse(RpcRequest request, int code, const char *message);
void rpc_drop(RpcRequest request);

/* The answer to a text that was not read at all. */
json_t *rpc_error(int code, const char *message);
