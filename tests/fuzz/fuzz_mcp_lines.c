/* Whatever an MCP client writes, the server is handed only requests and notifications. */
#include <assert.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "common/base/io.h"
#include "producer-cli/mcp/rpc.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(close) int input = memfd_create("input", MFD_CLOEXEC);
    AUTO(close) int output = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (fd_write_all(input, (Bytes){(const char *)data, size}) < 0 || lseek(input, 0, SEEK_SET) < 0)
        abort();

    Rpc rpc = {.input = input, .output = output};
    for (json_t *message; (message = rpc_receive(&rpc, 0)); json_decref(message)) {
        assert(json_is_string(json_object_get(message, "method")));
        rpc_reply(&rpc, message, json_object());
    }
    assert(rpc.closed && rpc.pending.size == 0);
    rpc_clear(&rpc);
    return 0;
}
