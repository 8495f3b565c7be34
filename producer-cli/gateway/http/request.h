/*
 * One HTTP request and its answer. Every request that reaches a handler must be ended exactly once,
 * now or later, even if its caller has gone. It and its arena last until then. All of this belongs
 * to the loop's thread.
 */
#pragma once

#include "common/base/memory.h"

struct event;
struct MHD_Connection;
struct MHD_Response;

typedef struct HttpRequest {
    Arena arena;
    const char *method;
    Strings path;   /* Its segments, decoded. */
    bool is_folder; /* The path ends with a slash. */
    Pairs query;    /* Decoded. A name alone has the value "". */
    Pairs headers;  /* Names are in lower case. */
    Buffer body;
    int body_fd; /* In place of `body`, if on_head() sets it. The request closes it. */
    size_t body_size;

    /* on_head() sets these. */
    size_t body_max_bytes;
    int busy_status; /* What stands for 503. */
    void *context;

    bool is_gone;                   /* The caller has hung up. */
    void (*on_gone)(void *context); /* Called then, unless the request has been ended. */
    int status;                     /* 0 until there is an answer. */

    /* The rest is the server's. */
    struct MHD_Connection *connection;
    struct MHD_Response *response;
    struct event *wake;    /* Runs the server. */
    struct event *hang_up; /* Pending while the connection is suspended. */
    struct event *more;    /* The stream can be read. */
    const char *stream_type;
    Pairs answer_headers;
    int stream_fd;
    int64_t stream_read;
    bool is_suspended, is_ended, is_broken, has_body;
    unsigned holders;
} HttpRequest;

/* Call before answering. Both texts must last as long as the request. */
void http_add_header(HttpRequest *request, const char *name, const char *value);

/* These end the request. `type` may be NULL for no body. The second takes `fd`. */
void http_answer(HttpRequest *request, int status, const char *type, Bytes body);
void http_answer_file(HttpRequest *request, const char *type, int fd, uint64_t size);
/* With {"error": TEXT}. If a stream has begun, it is cut short so that the caller can tell. */
void http_refuse(HttpRequest *request, int status, const char *format, ...) PRINTF(3);

/*
 * An answer of 200 whose body is read from `fd`, which it takes. A pipe's answer begins with its
 * first byte, so until then the request can still be refused. A file's begins with the first
 * http_stream_more(), which is to be called after each write to it.
 */
void http_stream_from(HttpRequest *request, const char *type, int fd);
void http_stream_more(HttpRequest *request);
/* Ends the request. Close the pipe's other end right after it. */
void http_stream_end(HttpRequest *request);

/* For the server. */
HttpRequest *http_request_new(struct MHD_Connection *connection, struct event *wake);
/* Until there is something to send, or the caller hangs up. */
void http_request_suspend(HttpRequest *request);
/* The library is done with the connection. */
void http_request_detach(HttpRequest *request);
