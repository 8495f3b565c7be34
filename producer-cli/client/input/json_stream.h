/*
 * The JSON values of a file, one at a time, in the memory of the largest: JSON Lines, values that
 * span lines, or the items of an array. A broken line does not spoil the lines after it.
 */
#pragma once

#include <jansson.h>

#include "common/base/text_file.h"

enum {
    /* Far above a job's limit, since large inputs move to the blob store after they are read. */
    JSON_VALUE_MAX_BYTES = 512 * 1024 * 1024,
    /* Also bounds how often the lines after a cut one are read again. */
    JSON_VALUE_MAX_DEPTH = 64,
};

typedef struct JsonStream {
    TextSource source;
    Buffer text;
    size_t position;   /* In `text`. */
    size_t line;       /* Of `position`. */
    size_t items;      /* How many array items have been read. */
    size_t array_line; /* Where the open array began, or 0 outside one. */
    bool after_item;
    int failure; /* Of the source. */
    Error failure_text;
} JsonStream;

typedef struct JsonItem {
    json_t *value;   /* The caller's to free. NULL when the text is not JSON. */
    size_t line;     /* Where the value begins, or where its text goes wrong. */
    size_t position; /* Its place in the array, or else the line where it begins. */
} JsonItem;

int json_stream_open(JsonStream *stream, FILE *file, Error *error);
void json_stream_close(JsonStream *stream);

/*
 * Returns 1 with an item, or 0 at the end. For an item with no value, `error` has the cause.
 * After a negative errno, `item->line` is set and nothing more can be read.
 */
int json_stream_next(JsonStream *stream, JsonItem *item, Error *error);
