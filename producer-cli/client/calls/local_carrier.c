/* A connection to the local worker for each message. */
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <string.h>
#include <sys/socket.h>

#include "common/base/io.h"
#include "producer-cli/client/calls/carrier.h"
#include "producer-cli/client/records/open_jobs.h"

typedef struct LocalLine {
    Carrier *carrier;
    json_t *message;
    struct bufferevent *stream; /* Or NULL. */
    size_t scanned;
    bool is_in_use, is_released; /* It is freed when both allow. */
} LocalLine;

static const char *member(const LocalLine *line, const char *name) {
    return json_string_value(json_object_get(line->message, name));
}

static void tell(const LocalLine *line, const char *name, json_t *value) {
    json_auto_t *message = json_pack("{ss so}", "key", member(line, "key"), name, value);
    line->carrier->hear(line->carrier->context, message);
}

static void hang_up(LocalLine *line) {
    if (line->stream)
        bufferevent_free(TAKE(line->stream));
    line->scanned = 0;
}

static void release(UNUSED void *own, void *context) {
    LocalLine *line = context;
    line->is_released = true;
    if (line->is_in_use)
        return;
    hang_up(line);
    json_decref(line->message);
    free(line);
}

static void explain_absence(const LocalLine *line, bool was_there) {
    AUTO(close) int folder = open_jobs_find_folder(line->carrier->settings);
    const char *address = member(line, "to");
    AUTO(buffer_clear) Buffer text = {0};
    json_t *farewell = NULL;
    bool has_socket = folder >= 0 && faccessat(folder, open_job_socket(address).text, F_OK, 0) == 0;
    if (folder >= 0 && !has_socket &&
        file_read(folder, open_job_farewell(address).text, MIB, &text) == 0)
        farewell = json_loadb(text.data, text.size, 0, NULL);
    if (farewell)
        tell(line, "reply", farewell);
    else if (folder == -EACCES)
        tell(line, "reply",
             call_reply_new(STATUS_ERROR, "calls_unavailable",
                            "The episodes beside this audit file are another user's."));
    else
        tell(line, "state", json_string(was_there ? "lost" : "unknown"));
}

static void on_hang_up(UNUSED struct bufferevent *stream, UNUSED short what, void *context) {
    hang_up(context);
    explain_absence(context, true);
}

static void on_readable(struct bufferevent *stream, void *context) {
    LocalLine *line = context;
    struct evbuffer *input = bufferevent_get_input(stream);
    line->is_in_use = true;
    for (struct evbuffer_ptr end;
         !line->is_released && (evbuffer_ptr_set(input, &end, line->scanned, EVBUFFER_PTR_SET),
                                (end = evbuffer_search(input, "\n", 1, &end)).pos >= 0);) {
        json_auto_t *message = json_loadb((const char *)evbuffer_pullup(input, end.pos + 1),
                                          (size_t)end.pos, JSON_ALLOW_NUL, NULL);
        evbuffer_drain(input, (size_t)end.pos + 1);
        line->scanned = 0;
        line->carrier->hear(line->carrier->context, message);
    }
    line->scanned = evbuffer_get_length(input);
    line->is_in_use = false;
    if (line->is_released)
        release(NULL, line);
}

/* Returns an errno. */
static int dial(LocalLine *line) {
    AUTO(close) int folder = open_jobs_find_folder(line->carrier->settings);
    if (folder < 0)
        return -folder;
    struct sockaddr_un address =
        open_jobs_socket_address(folder, open_job_socket(member(line, "to")).text);
    AUTO(close) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof address) < 0)
        return errno;
    line->stream = bufferevent_socket_new(line->carrier->loop, fd_take(&fd), BEV_OPT_CLOSE_ON_FREE);
    bufferevent_setcb(line->stream, on_readable, NULL, on_hang_up, line);
    bufferevent_enable(line->stream, EV_READ);
    return 0;
}

static void send_message(void *own, json_t *message, void **place) {
    if (!*place) {
        *place = xcalloc(1, sizeof(LocalLine));
        *(LocalLine *)*place = (LocalLine){own, json_incref(message)};
    }
    LocalLine *line = *place;
    int code = line->stream ? 0 : dial(line);
    if (code == ENOENT || code == ECONNREFUSED || code == EACCES) {
        explain_absence(line, code == ECONNREFUSED);
    } else if (code) {
        tell(line, "trouble", json_sprintf("cannot reach the local worker: %s", strerror(code)));
    } else if (!evbuffer_get_length(bufferevent_get_output(line->stream))) {
        AUTO(free) char *text = json_dumps(message, JSON_COMPACT);
        evbuffer_add_printf(bufferevent_get_output(line->stream), "%s\n", text);
    }
}

static void close_carrier(UNUSED void *own) {
}

void local_carrier_open(Carrier *carrier) {
    carrier->own = carrier;
    carrier->answers_are_final = true;
    carrier->send = send_message;
    carrier->release = release;
    carrier->close = close_carrier;
}
