/* Whatever an MCP client writes, the server is handed only requests, and each line is answered. */
#include <assert.h>
#include <string.h>

#include "producer-cli/mcp/rpc.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void serve(UNUSED void *server, RpcRequest request) {
    assert(json_is_string(json_object_get(request.message, "method")));
    rpc_reply(request, json_object());
}

static void count(void *answers, const json_t *answer) {
    assert(!answer || json_is_object(answer) || json_array_size(answer) > 0);
    ++*(int *)answers;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    for (size_t at = 0, length; at < size; at += length + 1) {
        const uint8_t *end = memchr(data + at, '\n', size - at);
        length = end ? (size_t)(end - data) - at : size - at;
        int answers = 0;
        rpc_receive((Bytes){(const char *)data + at, length}, serve, NULL, count, &answers);
        assert(answers == 1);
    }
    return 0;
}
