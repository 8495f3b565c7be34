/* A conversation with the program that started this one: a line of JSON for each message. */
#pragma once

#include <jansson.h>

#include "common/base/memory.h"

struct event_base;

enum { JSON_LINE_MAX_BYTES = 16 << 20 };

typedef struct JsonLines JsonLines;

/* Called for each line of stdin that is not blank. `line` is absent if it was too long. */
typedef void JsonLineVisit(void *context, Bytes line);

JsonLines *json_lines_new(struct event_base *loop, JsonLineVisit *visit, void *context);
void json_lines_free(JsonLines *lines);

/* Writes to stdout, and waits if the peer is not reading. */
void json_lines_write(JsonLines *lines, const json_t *message);
/* False once the peer has gone, in either direction. */
bool json_lines_is_open(const JsonLines *lines);
