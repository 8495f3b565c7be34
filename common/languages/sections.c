#include "common/languages/sections.h"

#include <ini.h>
#include <string.h>

enum { MAX_LINE_BYTES = 4096, MAX_VALUE_LINES = 200 };

typedef struct IniParser {
    Bytes rest;
    Arena *arena;
    IniEntries entries;
    int line;
    size_t indent;
    size_t key_indent; /* Of the entry that may go on, or SIZE_MAX. */
    bool too_long;
} IniParser;

/* inih continues a value on any indented line, so an indented key has to lose its indent here. */
static char *next_line(char *out, int room, void *context) {
    IniParser *parser = context;
    if (parser->rest.size == 0)
        return NULL;
    const char *line = parser->rest.data;
    const char *newline = memchr(line, '\n', parser->rest.size);
    size_t size = newline ? (size_t)(newline - line) + 1 : parser->rest.size;
    parser->rest = (Bytes){line + size, parser->rest.size - size};
    parser->line++;
    if (size >= (size_t)room - 1) {
        parser->too_long = true;
        return NULL;
    }
    memcpy(out, line, size);
    out[size] = 0;
    parser->indent = strspn(out, " \t");
    if (parser->indent <= parser->key_indent) {
        memmove(out, out + parser->indent, size - parser->indent + 1);
        if (out[0] == '[')
            parser->key_indent = SIZE_MAX;
    }
    return out;
}

static const char *trimmed(Arena *arena, const char *text) {
    text += strspn(text, " \t");
    size_t size = strlen(text);
    while (size > 0 && strchr(" \t", text[size - 1]))
        size--;
    return arena_bytes(arena, (Bytes){text, size}).data;
}

static int on_value(void *context, const char *section, const char *key, const char *value) {
    IniParser *parser = context;
    Arena *arena = parser->arena;
    if (parser->indent > parser->key_indent) {
        IniEntry *last = &parser->entries.items[parser->entries.count - 1];
        parser->too_long |= parser->line - last->line > MAX_VALUE_LINES;
        if (!parser->too_long)
            last->value =
                arena_printf(arena, "%s%s%s", last->value, *last->value ? "\n" : "", value);
        return 1;
    }
    parser->key_indent = parser->indent;
    *LIST_ADD(arena, &parser->entries) = (IniEntry){trimmed(arena, section), arena_text(arena, key),
                                                    arena_text(arena, value), parser->line};
    return *section != 0;
}

/* Characters that look like a line's end or a space, and would silently be neither. */
static int check_characters(Bytes text, Error *error) {
    int line = 1;
    for (size_t i = 0; i + 1 < text.size; i++) {
        line += text.data[i] == '\n';
        if (text.data[i] == '\r' && text.data[i + 1] != '\n')
            return error_set(error, -EINVAL, "line %d: it ends with CR; use LF or CRLF", line);
        if (memcmp(text.data + i, "\xc2\xa0", 2) == 0)
            return error_set(error, -EINVAL, "line %d: it has a no-break space; retype it", line);
    }
    return 0;
}

static const char *unquoted(Arena *arena, const char *value) {
    size_t size = strlen(value);
    if (size < 2 || !strchr("\"'", value[0]) || strchr(value + 1, value[0]) != value + size - 1)
        return value;
    return arena_bytes(arena, (Bytes){value + 1, size - 2}).data;
}

int sections_parse(Bytes text, Arena *arena, IniEntries *entries, Error *error) {
    if (check_characters(text, error) < 0)
        return -EINVAL;
    IniParser parser = {.rest = text, .arena = arena, .key_indent = SIZE_MAX};
    ini_allow_multiline = true;
    ini_allow_inline_comments = false;
    ini_allow_no_value = false;
    ini_use_stack = true;
    ini_max_line = MAX_LINE_BYTES;
    int line = ini_parse_stream(next_line, &parser, on_value, &parser);
    if (line != 0)
        return error_set(error, -EINVAL, "line %d: expected [NAME], and below it KEY = VALUE",
                         line);
    if (parser.too_long)
        return error_set(error, -EINVAL, "a line is over %d bytes, or a value over %d lines",
                         MAX_LINE_BYTES, MAX_VALUE_LINES);
    FOR_EACH (entry, parser.entries)
        entry->value = unquoted(arena, entry->value);
    *entries = parser.entries;
    return 0;
}
