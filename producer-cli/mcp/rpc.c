#include "producer-cli/mcp/rpc.h"

#include <string.h>

#include "common/base/json_exact.h"
#include "common/base/text.h"

enum { ESCAPE_BYTES = sizeof "\\u0000" - 1 };

typedef struct RpcExchange {
    RpcAnswer *answer;
    void *channel;
    bool is_batch;
    json_t *replies;
    size_t open;
} RpcExchange;

static bool is_id(const json_t *id) {
    return json_is_string(id) || json_is_number(id);
}

void rpc_drop(RpcRequest request) {
    RpcExchange *exchange = request.exchange;
    json_decref(request.message);
    if (--exchange->open > 0)
        return;
    const json_t *first = json_array_get(exchange->replies, 0);
    exchange->answer(exchange->channel, first && exchange->is_batch ? exchange->replies : first);
    json_decref(exchange->replies);
    free(exchange);
}

static void end_with(RpcRequest request, json_t *reply) {
    json_t *id = json_object_get(request.message, "id");
    if (is_id(id))
        json_object_set(reply, "id", id);
    json_array_append_new(request.exchange->replies, reply);
    rpc_drop(request);
}

json_t *rpc_error(int code, const char *message) {
    return json_pack("{ss sn s{si ss}}", "jsonrpc", "2.0", "id", "error", "code", code, "message",
                     message);
}

void rpc_reply(RpcRequest request, json_t *result) {
    end_with(request, json_pack("{ss sn so}", "jsonrpc", "2.0", "id", "result", result));
}

void rpc_refuse(RpcRequest request, int code, const char *message) {
    end_with(request, rpc_error(code, message));
}

/* The code unit of the \u escape that `text` starts with, or -1. */
static long escaped_unit(Bytes text) {
    char digits[5] = {0};
    if (text.size < ESCAPE_BYTES || memcmp(text.data, "\\u", 2) != 0)
        return -1;
    memcpy(digits, text.data + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static Bytes after(Bytes text, size_t size) {
    return (Bytes){text.data + size, text.size - size};
}

/* Parses `text` with `stand_in` for bad UTF-8, lone surrogates and NULs, which no key may have. */
static json_t *parse_mended(Bytes text, char stand_in) {
    AUTO(buffer_clear) Buffer mended = {0};
    for (size_t valid = 0, size; text.size; text = after(text, size), valid -= valid ? size : 0) {
        if (!valid)
            valid = utf8_valid_prefix(text);
        long unit = escaped_unit(text);
        bool is_pair = unit >> 10 == 0xd800 >> 10 &&
                       escaped_unit(after(text, ESCAPE_BYTES)) >> 10 == 0xdc00 >> 10;
        size = unit >= 0 ? ESCAPE_BYTES << is_pair : 1 + (valid > 1 && text.data[0] == '\\');
        if (!valid || unit == 0 || (unit >> 11 == 0xd800 >> 11 && !is_pair))
            buffer_append(&mended, &stand_in, 1);
        else
            buffer_append(&mended, text.data, size);
    }
    return json_exact_load(buffer_bytes(&mended), 0, &(json_error_t){0});
}

static void take_message(RpcRequest request, RpcServe *serve, void *server) {
    const json_t *message = request.message;
    const json_t *id = json_object_get(message, "id");
    if (json_is_string(json_object_get(message, "method")) && (!id || is_id(id)))
        serve(server, request);
    else if (json_object_get(message, "result") || json_object_get(message, "error"))
        rpc_drop(request);
    else
        rpc_refuse(request, RPC_INVALID_REQUEST, "A request is an object with a method.");
}

void rpc_receive(Bytes text, RpcServe *serve, void *server, RpcAnswer *answer, void *channel) {
    if (!text_has_few_json_parts(text)) {
        json_auto_t *error =
            rpc_error(RPC_INVALID_REQUEST, "The message has over 1,000,000 parts.");
        answer(channel, error);
        return;
    }
    json_auto_t *json = json_exact_load(text, 0, &(json_error_t){0});
    /* Mended in two ways, the messages that needed it are those that differ. */
    json_auto_t *twin = json ? json_incref(json) : parse_mended(text, '!');
    if (!json && twin)
        json = parse_mended(text, '?');

    size_t count = json_array_size(json);
    RpcExchange *exchange = xcalloc(1, sizeof *exchange);
    *exchange = (RpcExchange){answer, channel, count && count <= RPC_BATCH_MAX, json_array(), 1};
    RpcRequest whole = {json_incref(json), !json_equal(json, twin), exchange};
    if (!json) {
        rpc_refuse(whole, RPC_PARSE_ERROR, "The message is not JSON.");
    } else if (count > RPC_BATCH_MAX) {
        rpc_refuse(whole, RPC_INVALID_REQUEST, "A batch holds at most 1000 messages.");
    } else if (count == 0) {
        take_message(whole, serve, server);
    } else {
        exchange->open += count;
        for (size_t i = 0; i < count; i++) {
            json_t *message = json_incref(json_array_get(json, i));
            bool is_mended = !json_equal(message, json_array_get(twin, i));
            take_message((RpcRequest){message, is_mended, exchange}, serve, server);
        }
        rpc_drop(whole);
    }
}
