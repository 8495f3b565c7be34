#include "worker/egress/tls.h"

#include <string.h>

#include "common/base/text.h"

enum {
    RECORD_TYPE_FIRST = 20,
    RECORD_TYPE_HANDSHAKE = 22,
    RECORD_TYPE_LAST = 24,
    SSL2_HEADER_FLAG = 0x80,
    HANDSHAKE_CLIENT_HELLO = 1,
    VERSION_SIZE = 2,
    RANDOM_SIZE = 32,
    EXTENSION_SERVER_NAME = 0,
    NAME_TYPE_HOST = 0,
};

/* Reading past the end makes `in` absent, and every later read too, so one check is enough. */
static Bytes take(Bytes *in, size_t size) {
    if (!in->data || in->size < size)
        return *in = (Bytes){0};
    Bytes taken = {in->data, size};
    *in = (Bytes){in->data + size, in->size - size};
    return taken;
}

static size_t take_number(Bytes *in, size_t width) {
    Bytes digits = take(in, width);
    size_t number = 0;
    for (size_t i = 0; i < digits.size; i++)
        number = number << 8 | (uint8_t)digits.data[i];
    return number;
}

static Bytes take_vector(Bytes *in, size_t length_width) {
    size_t size = take_number(in, length_width);
    return take(in, size);
}

/* A client may split its hello over any number of records. */
static int join_records(Bytes stream, Buffer *joined, Bytes *hello) {
    while (stream.size > 0) {
        if (take_number(&stream, 1) != RECORD_TYPE_HANDSHAKE)
            return -EPROTO;
        take(&stream, VERSION_SIZE);
        Bytes fragment = take_vector(&stream, 2);
        if (!fragment.data)
            break;
        buffer_append(joined, fragment.data, fragment.size);
        Bytes message = buffer_bytes(joined);
        if (take_number(&message, 1) != HANDSHAKE_CLIENT_HELLO)
            return -EPROTO;
        *hello = take_vector(&message, 3);
        if (hello->data)
            return 0;
    }
    return -EAGAIN;
}

/* Refuses a second name, since the server might choose the one that was not checked. */
static int find_server_name(Bytes hello, Bytes *name) {
    take(&hello, VERSION_SIZE + RANDOM_SIZE);
    take_vector(&hello, 1); /* Session id. */
    take_vector(&hello, 2); /* Cipher suites. */
    take_vector(&hello, 1); /* Compression methods. */
    Bytes extensions = hello.size > 0 ? take_vector(&hello, 2) : hello;
    while (extensions.size > 0) {
        size_t type = take_number(&extensions, 2);
        Bytes extension = take_vector(&extensions, 2);
        if (type != EXTENSION_SERVER_NAME)
            continue;
        Bytes names = take_vector(&extension, 2);
        if (name->data || take_number(&names, 1) != NAME_TYPE_HOST)
            return -EPROTO;
        *name = take_vector(&names, 2);
        if (!name->data || names.size > 0 || extension.size > 0)
            return -EPROTO;
    }
    return extensions.data && hello.size == 0 ? 0 : -EPROTO;
}

bool tls_may_start_with(uint8_t byte) {
    return (byte >= RECORD_TYPE_FIRST && byte <= RECORD_TYPE_LAST) || byte & SSL2_HEADER_FLAG;
}

int tls_check_hello(Bytes stream, const Host *host, Error *error) {
    AUTO(buffer_clear) Buffer joined = {0};
    Bytes hello = {0};
    Bytes name = {0};
    int r = join_records(stream, &joined, &hello);
    if (r == -EAGAIN && stream.size < TLS_HELLO_SIZE_MAX)
        return r;
    if (r < 0 || find_server_name(hello, &name) < 0)
        return error_set(error, -EACCES, "the tunnel did not start with a valid TLS hello");
    if (!name.data)
        return host->is_address ? 0 : error_set(error, -EACCES, "the TLS hello names no server");
    Host named;
    if (memchr(name.data, ':', name.size) || !host_parse(name, host->port, &named))
        return error_set(error, -EACCES, "the TLS server name is not a host name");
    if (!text_equal(named.name, host->name))
        return error_set(error, -EACCES, "the TLS hello is for another server, %s", named.name);
    return 0;
}
