#include "producer-cli/client/host/json_lines.h"

#include <event2/event.h>
#include <string.h>

#include "common/base/io.h"
#include "common/base/text.h"

enum { READ_BYTES = 65536 };

struct JsonLines {
    JsonLineVisit *visit;
    void *context;
    struct event *readable;
    Buffer line;
    bool discarding; /* Inside a line that is too long. */
    bool closed;
};

static void add_to_line(JsonLines *lines, const char *data, size_t size) {
    if (!lines->discarding && lines->line.size + size > JSON_LINE_MAX_BYTES) {
        lines->discarding = true;
        lines->visit(lines->context, (Bytes){0});
    }
    if (!lines->discarding)
        buffer_append(&lines->line, data, size);
}

static void end_line(JsonLines *lines) {
    Bytes line = buffer_bytes(&lines->line);
    if (!lines->discarding && strspn(line.data, " \t\r") < line.size)
        lines->visit(lines->context, line);
    lines->discarding = false;
    buffer_clear(&lines->line);
}

static void on_readable(int fd, UNUSED short events, void *context) {
    JsonLines *lines = context;
    char bytes[READ_BYTES];
    ssize_t size = read(fd, bytes, sizeof bytes);
    if (size == 0 || (size < 0 && errno != EINTR && errno != EAGAIN)) {
        end_line(lines); /* The last one may lack its end. */
        lines->closed = true;
        event_del(lines->readable);
    }
    for (const char *at = bytes, *end; size > 0 && at < bytes + size; at = end + 1) {
        end = memchr(at, '\n', (size_t)(bytes + size - at));
        add_to_line(lines, at, (size_t)((end ? end : bytes + size) - at));
        if (!end)
            break;
        end_line(lines);
    }
}

JsonLines *json_lines_new(struct event_base *loop, JsonLineVisit *visit, void *context) {
    JsonLines *lines = xcalloc(1, sizeof *lines);
    *lines = (JsonLines){visit, context};
    lines->readable = event_new(loop, STDIN_FILENO, EV_READ | EV_PERSIST, on_readable, lines);
    event_add(lines->readable, NULL);
    return lines;
}

void json_lines_free(JsonLines *lines) {
    event_free(lines->readable);
    buffer_clear(&lines->line);
    free(lines);
}

void json_lines_write(JsonLines *lines, const json_t *message) {
    AUTO(buffer_clear) Buffer line = {0};
    text_append_json(&line, message, JSON_COMPACT);
    buffer_append(&line, "\n", 1);
    lines->closed |= fd_write_all(STDOUT_FILENO, buffer_bytes(&line)) < 0;
}

bool json_lines_is_open(const JsonLines *lines) {
    return !lines->closed;
}
