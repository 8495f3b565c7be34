#include "producer-cli/commands/output/print.h"

#include <poll.h>
#include <stdarg.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/text.h"

void print_json(json_t *value) {
    static int on_terminal = -1;
    if (on_terminal < 0)
        on_terminal = isatty(STDOUT_FILENO);
    if (on_terminal)
        log_show_status(NULL);

    AUTO(buffer_clear) Buffer line = {0};
    text_append_json(&line, value, 0);
    buffer_append(&line, "\n", 1);
    fwrite(line.data, 1, line.size, stdout);
    json_decref(value);
}

void print_escaped(Bytes text, const char *keep) {
    AUTO(buffer_clear) Buffer escaped = {0};
    text_append_escaped(&escaped, text, keep);
    fputs(buffer_bytes(&escaped).data, stdout);
}

void print_line(const char *format, ...) {
    AUTO(free) char *line = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&line, format, arguments) < 0)
        abort();
    va_end(arguments);
    print_escaped(bytes_of(line), "");
    putchar('\n');
}

long long json_number_at(const json_t *object, const char *name) {
    return json_integer_value(json_object_get(object, name));
}

const char *json_text_at(const json_t *object, const char *name) {
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

int print_flush(Error *error) {
    if (fflush(stdout) != 0)
        return error_errno(error, "cannot write to stdout");
    if (!ferror(stdout))
        return 0;
    /* An earlier write failed, and its errno is gone. A closed pipe can still be told. */
    bool reader_left = poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, 0) > 0;
    return error_set(error, reader_left ? -EPIPE : -EIO, "cannot write to stdout");
}

char *shell_quote(const char *word) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=%@:,./";
    if (word[0] && !word[strspn(word, plain)])
        return xstrdup(word);
    Buffer quoted = {0};
    buffer_printf(&quoted, "'");
    for (; *word; word++)
        buffer_printf(&quoted, *word == '\'' ? "'\\'%c" : "%c", *word);
    buffer_printf(&quoted, "'");
    return quoted.data;
}
