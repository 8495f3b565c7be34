/*
 * The HTTP/1 that the proxy reads. A connection carries one request: its head is written anew
 * for the host that was checked, and nothing after its body is passed on. No I/O.
 */
#pragma once

#include "worker/egress/host.h"

enum { HTTP_HEAD_SIZE_MAX = 64 * 1024, HTTP_PORT = 80, HTTPS_PORT = 443 };

/* What remains of a request's body. */
typedef struct HttpBody {
    uint64_t left_bytes; /* Of the body, or of the current chunk. */
    enum { BODY_LAST_PART, BODY_CHUNK_SIZE, BODY_CHUNK_END, BODY_TRAILER } next;
} HttpBody;

typedef struct RequestHead {
    Bytes authority; /* The destination as the client wrote it. Set even on failure, if found. */
    Host host;
    bool is_connect;
    bool is_https; /* It asks for an https:// address, so the proxy has to speak TLS for it. */
    HttpBody body;
} RequestHead;

/*
 * Each function reads from the start of `in`, appends what to pass on to `out`, and returns how
 * many bytes it used: 0 if it needs more, and -EPROTO for bad input.
 */

/* `tunnel` is NULL, or the host of the CONNECT tunnel in which the request came. */
ssize_t http_read_request(Bytes in, const Host *tunnel, RequestHead *request, Buffer *out,
                          Error *error);
/* Once the body is complete, it uses all input and passes none on. */
ssize_t http_read_body(Bytes in, HttpBody *body, Buffer *out);
/* Reads one response head. It is not final if it is an interim response, such as 100. */
ssize_t http_read_response(Bytes in, bool *is_final, Buffer *out);
