#include "producer-cli/client/local/local_message.h"

#include <string.h>

#include "common/base/io.h"

int local_message_send(int socket, LocalKind kind, Bytes body) {
    AUTO(buffer_clear) Buffer message = {0};
    buffer_append(&message, &(LocalHeader){kind, (uint32_t)body.size}, sizeof(LocalHeader));
    buffer_append(&message, body.data, body.size);
    return fd_write_all(socket, buffer_bytes(&message));
}

bool local_message_peek(const Buffer *input, LocalHeader *header, Bytes *body) {
    if (input->size < sizeof *header)
        return false;
    memcpy(header, input->data, sizeof *header);
    *body = (Bytes){input->data + sizeof *header, header->size};
    return input->size - sizeof *header >= header->size;
}

void local_message_drop(Buffer *input, LocalHeader header) {
    size_t used = sizeof header + header.size;
    input->size -= used;
    memmove(input->data, input->data + used, input->size);
}
