#include "producer-cli/client/input/json_stream.h"

#include <string.h>

#include "common/base/json_exact.h"
#include "common/base/text.h"

enum { END = -1, KEEP_READ_BYTES = 64 * 1024 };

int json_stream_open(JsonStream *stream, FILE *file, Error *error) {
    *stream = (JsonStream){.line = 1};
    return text_source_open(&stream->source, file, error);
}

void json_stream_close(JsonStream *stream) {
    text_source_close(&stream->source);
    buffer_clear(&stream->text);
}

static bool read_more(JsonStream *stream) {
    if (stream->failure)
        return false;
    int r = stream->text.size - stream->position > JSON_VALUE_MAX_BYTES
                ? error_set(&stream->failure_text, -EFBIG, "one JSON value is over %d MiB",
                            JSON_VALUE_MAX_BYTES >> 20)
                : text_source_read(&stream->source, &stream->text, &stream->failure_text);
    if (r < 0)
        stream->failure = r;
    return r > 0;
}

/* The byte that lies `ahead` of the position, or END. */
static inline int peek(JsonStream *stream, size_t ahead) {
    while (stream->position + ahead >= stream->text.size)
        if (!read_more(stream))
            return END;
    return (unsigned char)stream->text.data[stream->position + ahead];
}

static bool is_one_of(int byte, const char *set) {
    return byte > 0 && strchr(set, byte);
}

/* How far ahead the next byte of `set` is, from `at` on, or else the end. */
static size_t find_one_of(JsonStream *stream, size_t at, const char *set) {
    while (peek(stream, at) != END && !is_one_of(peek(stream, at), set))
        at += strcspn(stream->text.data + stream->position + at, set);
    return at;
}

static bool ends_line(JsonStream *stream, size_t ahead) {
    int byte = peek(stream, ahead);
    return byte == '\n' || (byte == '\r' && peek(stream, ahead + 1) != '\n');
}

static void advance(JsonStream *stream, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (stream->text.data[stream->position + i] <= '\r')
            stream->line += ends_line(stream, i);
    stream->position += size;
    Buffer *text = &stream->text;
    if (stream->position > KEEP_READ_BYTES && stream->position >= text->size / 2) {
        text->size -= stream->position;
        memmove(text->data, text->data + stream->position, text->size + 1);
        stream->position = 0;
    }
}

/* Also skips the byte-order marks that joining files leaves. */
static int skip_space(JsonStream *stream) {
    for (;;) {
        int byte = peek(stream, 0);
        if (is_one_of(byte, " \t\r\n"))
            advance(stream, 1);
        else if (byte == 0xef && peek(stream, 1) == 0xbb && peek(stream, 2) == 0xbf)
            advance(stream, 3);
        else
            return byte;
    }
}

/* Where the string that opens at `at` closes, or else where its line ends. */
static size_t find_string_end(JsonStream *stream, size_t at) {
    for (;;) {
        at = find_one_of(stream, at + 1, "\"\\\r\n");
        if (peek(stream, at) != '\\')
            return at;
        at += is_one_of(peek(stream, at + 1), "\"\\");
    }
}

/*
 * The length of the object, or the array's item, that begins here. It stops short where the text
 * can no longer be one value, and at a limit, which it then names in `excess`.
 */
static size_t measure_value(JsonStream *stream, const char **excess) {
    size_t depth = 0, parts = 0;
    int previous = '[';
    for (size_t at = 0;; at++) {
        int byte = peek(stream, at);
        if (byte == END || (at > 0 && depth == 0 && is_one_of(byte, ",]}")))
            return at;
        if (byte == '{' && !is_one_of(previous, "[,:") && ends_line(stream, at - 1))
            return at;
        if (byte == '"') {
            at = find_string_end(stream, at);
            if (peek(stream, at) != '"')
                return at;
        } else if (byte == '{' || byte == '[') {
            depth++;
        } else if ((byte == '}' || byte == ']') && (depth == 0 || --depth == 0)) {
            return at + 1;
        }
        parts += byte == ',' || byte == '[' || byte == '{';
        if (depth > JSON_VALUE_MAX_DEPTH || parts > JSON_MAX_PARTS) {
            *excess = depth > JSON_VALUE_MAX_DEPTH ? "is nested over 64 levels deep"
                                                   : "has over 1,000,000 parts";
            return at;
        }
        if (byte > ' ')
            previous = byte;
    }
}

/* After bad text, goes to the next line that can begin a value. */
static void skip_broken(JsonStream *stream) {
    bool spans_lines = peek(stream, 0) == '{' && is_one_of(peek(stream, 1), "\r\n");
    do {
        advance(stream, find_one_of(stream, 0, "\r\n"));
        while (is_one_of(peek(stream, 0), "\r\n"))
            advance(stream, 1);
    } while (spans_lines && !is_one_of(peek(stream, 0), "{") && peek(stream, 0) != END);
}

static const char *advice_for(const json_error_t *problem, Bytes text) {
    switch (json_error_code(problem)) {
    case json_error_invalid_utf8:
        return "; save the file as UTF-8";
    case json_error_premature_end_of_input:
        return "; a closing quote or brace is missing, or a line break in a string is not \\n";
    default:
        break;
    }
    if (strstr(problem->text, "near '''"))
        return "; JSON takes double quotes (in Python, write json.dumps(job))";
    if (text.size && text.data[0] != '{')
        return "; a job is one JSON object, such as {\"argv\": [\"echo\", \"1\"]}";
    return "";
}

static void parse_value(JsonStream *stream, JsonItem *item, Error *error) {
    const char *excess = NULL;
    size_t size = peek(stream, 0) == '{' || stream->array_line ? measure_value(stream, &excess)
                                                               : find_one_of(stream, 0, "\r\n");
    if (stream->failure)
        return;
    while (size > 1 && is_one_of(peek(stream, size - 1), " \t\r\n"))
        size--;
    Bytes text = {stream->text.data + stream->position, size};
    size_t flags = JSON_DECODE_ANY | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL;
    json_error_t problem;
    if (!excess && (item->value = json_exact_load(text, flags, &problem))) {
        advance(stream, size);
        return;
    }
    /* A cut line runs on into the next job, which is not the one to blame. */
    const char *line_end = memchr(text.data, '\n', size);
    if (!stream->array_line && line_end && memmem(text.data, size, "\n{", 2) == line_end) {
        json_decref(json_loadb(text.data, (size_t)(line_end - text.data), flags, &problem));
        excess = NULL;
    }
    if (excess) {
        error_set(error, -E2BIG, "one JSON value %s", excess);
    } else {
        item->line += problem.line > 1 ? (size_t)problem.line - 1 : 0;
        error_set(error, -EINVAL, "not valid JSON at column %d: %s%s", problem.column, problem.text,
                  advice_for(&problem, text));
    }
    skip_broken(stream);
}

/* Steps over brackets and commas. Returns 1 at a value, or 0 at the end. */
static int find_value(JsonStream *stream, Error *error) {
    for (;; advance(stream, 1)) {
        int byte = skip_space(stream);
        if (byte == END && stream->array_line)
            return error_set(error, -EINVAL, "the array that opens on line %zu is not closed",
                             stream->array_line);
        if (byte == END)
            return 0;
        if (byte == ',' && stream->after_item)
            stream->after_item = false;
        else if (byte == '[' && !stream->array_line)
            stream->array_line = stream->line;
        else if (byte == ']' && stream->array_line)
            stream->array_line = 0;
        else
            return 1;
    }
}

int json_stream_next(JsonStream *stream, JsonItem *item, Error *error) {
    int r = find_value(stream, error);
    *item = (JsonItem){.line = stream->line, .position = stream->line};
    if (r > 0) {
        if (stream->array_line)
            item->position = ++stream->items;
        parse_value(stream, item, error);
        stream->after_item = true;
        /* Lines mean nothing in an array, so there is no telling where the next item begins. */
        if (!item->value && stream->array_line)
            r = -EINVAL;
    }
    if (stream->failure) {
        json_decref(TAKE(item->value));
        return error_set(error, stream->failure, "%s", stream->failure_text.text);
    }
    return r;
}
