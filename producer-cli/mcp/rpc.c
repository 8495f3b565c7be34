#include "producer-cli/mcp/rpc.h"

#include <poll.h>
#include <string.h>

#include "common/base/io.h"
#include "common/base/text.h"

enum { READ_BYTES = 65536 };

void rpc_clear(Rpc *rpc) {
    buffer_clear(&rpc->pending);
}

static bool is_id(const json_t *id) {
    return json_is_string(id) || json_is_number(id);
}

static void answer(Rpc *rpc, const json_t *request, const char *key, json_t *value) {
    json_t *id = json_object_get(request, "id");
    json_auto_t *message =
        json_pack("{ss sO? so}", "jsonrpc", "2.0", "id", is_id(id) ? id : NULL, key, value);
    AUTO(buffer_clear) Buffer line = {0};
    text_append_json(&line, message, JSON_COMPACT);
    buffer_append(&line, "\n", 1);
    if (fd_write_all(rpc->output, buffer_bytes(&line)) < 0)
        rpc->closed = true;
}

void rpc_reply(Rpc *rpc, const json_t *request, json_t *result) {
    answer(rpc, request, "result", result);
}

void rpc_refuse(Rpc *rpc, const json_t *request, int code, const char *message) {
    answer(rpc, request, "error", json_pack("{si ss}", "code", code, "message", message));
}

static json_t *parse_line(Rpc *rpc, Bytes line) {
    if (strspn(line.data, " \t\r") >= line.size)
        return NULL;
    if (!text_has_few_json_parts(line)) {
        rpc_refuse(rpc, NULL, RPC_INVALID_REQUEST, "The message has over 1,000,000 parts.");
        return NULL;
    }
    json_auto_t *message = json_loadb(line.data, line.size, JSON_ALLOW_NUL, NULL);
    json_t *id = json_object_get(message, "id");
    if (!message)
        rpc_refuse(rpc, NULL, RPC_PARSE_ERROR, "The line is not JSON in UTF-8.");
    else if (json_is_string(json_object_get(message, "method")) && (!id || is_id(id)))
        return json_incref(message);
    else if (!json_object_get(message, "result") && !json_object_get(message, "error"))
        rpc_refuse(rpc, message, RPC_INVALID_REQUEST, "Send one request object on each line.");
    return NULL;
}

static void drop(Rpc *rpc, size_t size) {
    rpc->pending.size -= size;
    memmove(rpc->pending.data, rpc->pending.data + size, rpc->pending.size + 1);
    rpc->scanned = 0;
}

/* The first message among the whole lines that have arrived. */
static json_t *take_message(Rpc *rpc) {
    Buffer *pending = &rpc->pending;
    while (rpc->scanned < pending->size) {
        char *end = memchr(pending->data + rpc->scanned, '\n', pending->size - rpc->scanned);
        rpc->scanned = end ? (size_t)(end - pending->data) : pending->size;
        if (rpc->scanned > RPC_MAX_LINE_BYTES && !rpc->discarding) {
            rpc_refuse(rpc, NULL, RPC_INVALID_REQUEST, "The message is larger than 16 MiB.");
            rpc->discarding = true;
        }
        if (!end)
            break;
        json_t *message =
            rpc->discarding ? NULL : parse_line(rpc, (Bytes){pending->data, rpc->scanned});
        rpc->discarding = false;
        drop(rpc, rpc->scanned + 1);
        if (message)
            return message;
    }
    if (rpc->discarding)
        drop(rpc, pending->size);
    return NULL;
}

json_t *rpc_receive(Rpc *rpc, int timeout_ms) {
    for (;;) {
        json_t *message = take_message(rpc);
        struct pollfd input = {.fd = rpc->input, .events = POLLIN};
        if (message || rpc->closed || poll(&input, 1, timeout_ms) <= 0)
            return message;

        char bytes[READ_BYTES];
        ssize_t size = read(rpc->input, bytes, sizeof bytes);
        if (size > 0) {
            buffer_append(&rpc->pending, bytes, (size_t)size);
        } else if (size == 0 || (errno != EINTR && errno != EAGAIN)) {
            buffer_append(&rpc->pending, "\n", 1); /* The last line may lack its end. */
            rpc->closed = true;
        }
    }
}
