/* Text that comes from outside: UTF-8, base64, escaping and near-miss names. */
#pragma once

#include <jansson.h>

#include "common/base/memory.h"

/* Like strcmp() == 0, but either may be NULL. */
bool text_equal(const char *a, const char *b);
bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);

/* How many bytes at the start are well-formed UTF-8. */
size_t utf8_valid_prefix(Bytes bytes);
bool utf8_is_valid(Bytes bytes);
/* Appends `bytes` with U+FFFD for each byte that is not UTF-8. */
void utf8_append_lossy(Buffer *out, Bytes bytes);

/*
 * Appends `bytes` so that they cannot steer a terminal or forge a log line: control codes,
 * direction overrides and bad UTF-8 become \n, \x1b, \u202e and so on. Characters in `keep`,
 * such as "\n\t", pass as they are.
 */
void text_append_escaped(Buffer *out, Bytes bytes, const char *keep);
/* Writes a number in the fewest digits that read back the same. 32 bytes hold any. */
void text_of_real(char *out, size_t size, double value);
/* Appends JSON on one line, with the same characters as \u escapes. `flags` are jansson's. */
void text_append_json(Buffer *out, const json_t *value, size_t flags);

/* Parsed, a part of two bytes can take a hundred times that. */
enum { JSON_MAX_PARTS = 1000000 };
/* Whether JSON text has at most that many values. Ask before parsing text from outside. */
bool text_has_few_json_parts(Bytes text);

void base64_append(Buffer *out, Bytes bytes);
/* Accepts either alphabet, white space and missing padding. Returns -EINVAL otherwise. */
int base64_decode(Buffer *out, Bytes text);

/* Writes 2 * size lower-case digits and a NUL. */
void hex_encode(char *out, const void *data, size_t size);

/* Finds what a mistyped name meant: set `typed`, offer each known name, then read `best`. */
typedef struct Nearest {
    const char *typed;
    const char *best; /* NULL until a name is close enough to suggest. */
    size_t distance;
} Nearest;

void nearest_offer(Nearest *nearest, const char *name);
