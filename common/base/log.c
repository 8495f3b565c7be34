#include "common/base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include <jansson.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "common/base/units.h"

enum { MESSAGE_MAX_BYTES = 2048 };

static const char *const level_names[] = {"error", "warning", "info", "debug"};
static LogLevel log_level = LEVEL_WARNING;
static LogFormat log_format = FORMAT_COMMAND;

void log_configure(LogLevel level, LogFormat format) {
    log_level = level;
    log_format = format;
}

bool log_enabled(LogLevel level) {
    return level <= log_level;
}

static void set_text(json_t *object, const char *name, const char *text) {
    AUTO(buffer_clear) Buffer clean = {0};
    utf8_append_lossy(&clean, bytes_of(text));
    json_object_set_new(object, name, json_string(clean.data));
}

static void append_json(Buffer *line, LogLevel level, const char *const *fields,
                        const char *message) {
    json_auto_t *object = json_object();
    set_text(object, "time", time_text(clock_epoch_ms()).text);
    set_text(object, "level", level_names[level]);
    set_text(object, "message", message);
    for (; fields && fields[0]; fields += 2)
        if (fields[1])
            set_text(object, fields[0], fields[1]);
    text_append_json(line, object, JSON_COMPACT);
}

/* Quoted where it could pass for more than one field. */
static void append_value(Buffer *line, const char *value) {
    bool quoted = !*value || strpbrk(value, " \"=\\");
    AUTO(buffer_clear) Buffer plain = {0};
    for (const char *c = value; *c; c++) {
        buffer_append(&plain, "\\", *c == '"' || *c == '\\');
        buffer_append(&plain, c, 1);
    }
    buffer_append(line, "\"", quoted);
    text_append_escaped(line, buffer_bytes(&plain), NULL);
    buffer_append(line, "\"", quoted);
}

static void append_text(Buffer *line, LogLevel level, const char *const *fields,
                        const char *message) {
    if (log_format == FORMAT_COMMAND)
        buffer_printf(line, "%s: ", program_invocation_short_name);
    else
        buffer_printf(line, "%s %-7s ", time_text(clock_epoch_ms()).text, level_names[level]);
    text_append_escaped(line, bytes_of(message), NULL);
    for (; fields && fields[0]; fields += 2)
        if (fields[1]) {
            buffer_printf(line, " %s=", fields[0]);
            append_value(line, fields[1]);
        }
}

void log_show_status(const char *text) {
    static atomic_bool is_shown;
    if (atomic_exchange(&is_shown, text != NULL) || text)
        dprintf(STDERR_FILENO, "\r%s\033[K", text ? text : "");
}

/* One write, so that lines from different threads do not mix. */
static void write_line(Buffer *line) {
    buffer_append(line, "\n", 1);
    log_show_status(NULL);
    (void)fd_write_all(STDERR_FILENO, buffer_bytes(line));
}

void log_write(LogLevel level, const char *const *fields, const char *format, ...) {
    if (!log_enabled(level))
        return;
    char message[MESSAGE_MAX_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    AUTO(buffer_clear) Buffer line = {0};
    (log_format == FORMAT_JSON ? append_json : append_text)(&line, level, fields, message);
    write_line(&line);
}

void say(const char *format, ...) {
    char message[2 * MESSAGE_MAX_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    AUTO(buffer_clear) Buffer line = {0};
    buffer_printf(&line, "mayfly: ");
    text_append_escaped(&line, bytes_of(message), NULL);
    write_line(&line);
}
