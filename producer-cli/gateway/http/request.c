#include "producer-cli/gateway/http/request.h"

#include <event2/event.h>
#include <microhttpd.h>
#include <poll.h>
#include <stdio.h>

#include "common/base/text.h"

enum { STREAM_BLOCK_BYTES = 16 * 1024 };

static void release(HttpRequest *request) {
    if (--request->holders > 0)
        return;
    if (request->response)
        MHD_destroy_response(request->response);
    if (request->more)
        event_free(request->more);
    event_free(request->hang_up);
    fd_close(&request->stream_fd);
    fd_close(&request->body_fd);
    buffer_clear(&request->body);
    arena_clear(&request->arena);
    free(request);
}

static void resume(HttpRequest *request) {
    if (!request->is_suspended)
        return;
    request->is_suspended = false;
    event_del(request->hang_up);
    MHD_resume_connection(request->connection);
    event_active(request->wake, 0, 0);
}

/* The library does not watch a suspended connection. A pipelined request is no hang-up. */
static void on_socket_news(int fd, UNUSED short events, void *context) {
    HttpRequest *request = context;
    if (poll(&(struct pollfd){fd, POLLRDHUP}, 1, 0) > 0) {
        request->is_gone = true;
        resume(request);
    }
}

HttpRequest *http_request_new(struct MHD_Connection *connection, struct event *wake) {
    HttpRequest *request = xcalloc(1, sizeof *request);
    *request = (HttpRequest){.connection = connection, .wake = wake, .holders = 2};
    request->body_fd = request->stream_fd = -1;
    request->busy_status = MHD_HTTP_SERVICE_UNAVAILABLE;
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    request->hang_up = event_new(event_get_base(wake), fd, EV_READ | EV_CLOSED | EV_ET | EV_PERSIST,
                                 on_socket_news, request);
    return request;
}

void http_request_suspend(HttpRequest *request) {
    request->is_suspended = true;
    MHD_suspend_connection(request->connection);
    event_add(request->hang_up, NULL);
}

void http_request_detach(HttpRequest *request) {
    request->connection = NULL;
    request->is_gone = true;
    if (request->more) { /* A thread that writes to the pipe learns of it in this way. */
        event_del(request->more);
        fd_close(&request->stream_fd);
    }
    if (!request->is_ended && !request->has_body) { /* No handler has it. */
        request->is_ended = true;
        request->holders--;
    } else if (!request->is_ended && request->on_gone) {
        request->on_gone(request->context);
    }
    release(request);
}

void http_add_header(HttpRequest *request, const char *name, const char *value) {
    *LIST_ADD(&request->arena, &request->answer_headers) = (Pair){name, value};
}

static void begin(HttpRequest *request, int status, const char *type,
                  struct MHD_Response *response) {
    if (!response)
        abort(); /* Out of memory. */
    if (type)
        http_add_header(request, "Content-Type", type);
    http_add_header(request, "X-Content-Type-Options", "nosniff");
    http_add_header(request, "Cache-Control", "no-store");
    FOR_EACH (header, request->answer_headers)
        MHD_add_response_header(response, header->name, header->value);
    request->status = status;
    request->response = response;
}

static void end(HttpRequest *request) {
    request->is_ended = true;
    if (request->more)
        event_del(request->more);
    resume(request);
    release(request);
}

void http_answer(HttpRequest *request, int status, const char *type, Bytes body) {
    begin(request, status, type,
          MHD_create_response_from_buffer(body.size, (void *)body.data, MHD_RESPMEM_MUST_COPY));
    end(request);
}

void http_answer_file(HttpRequest *request, const char *type, int fd, uint64_t size) {
    begin(request, MHD_HTTP_OK, type, MHD_create_response_from_fd64(size, fd));
    end(request);
}

void http_refuse(HttpRequest *request, int status, const char *format, ...) {
    if (request->status) {
        request->is_broken = true;
        end(request);
        return;
    }
    char words[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    AUTO(buffer_clear) Buffer text = {0};
    utf8_append_lossy(&text, bytes_of(words));
    json_auto_t *json = json_pack("{ss}", "error", text.data);
    text.size = 0;
    text_append_json(&text, json, 0);
    buffer_append(&text, "\n", 1);
    if (status == MHD_HTTP_SERVICE_UNAVAILABLE) {
        status = request->busy_status;
        http_add_header(request, "Retry-After", "1");
    }
    http_answer(request, status, "application/json", buffer_bytes(&text));
}

static ssize_t read_stream(void *context, UNUSED uint64_t position, char *out, size_t room) {
    HttpRequest *request = context;
    if (request->is_gone)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    ssize_t size = request->more ? read(request->stream_fd, out, room)
                                 : pread(request->stream_fd, out, room, request->stream_read);
    if (size > 0) {
        request->stream_read += size;
        return size;
    }
    if (request->is_ended || (size < 0 && errno != EAGAIN))
        return request->is_broken || (size < 0 && errno != EAGAIN)
                   ? MHD_CONTENT_READER_END_WITH_ERROR
                   : MHD_CONTENT_READER_END_OF_STREAM;
    if (request->more)
        event_add(request->more, NULL);
    http_request_suspend(request);
    return 0;
}

void http_stream_more(HttpRequest *request) {
    if (!request->status)
        begin(request, MHD_HTTP_OK, request->stream_type,
              MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, read_stream,
                                                request, NULL));
    resume(request);
}

static void on_more(UNUSED int fd, UNUSED short events, void *context) {
    http_stream_more(context);
}

void http_stream_from(HttpRequest *request, const char *type, int fd) {
    request->stream_type = type;
    request->stream_fd = fd;
    if (lseek(fd, 0, SEEK_CUR) >= 0)
        return;
    if (request->is_gone) {
        fd_close(&request->stream_fd);
        return;
    }
    evutil_make_socket_nonblocking(fd);
    request->more = event_new(event_get_base(request->wake), fd, EV_READ, on_more, request);
    event_add(request->more, NULL);
}

void http_stream_end(HttpRequest *request) {
    http_stream_more(request);
    end(request);
}
