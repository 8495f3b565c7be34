/*
 * JSON with the numbers that Python writes and jansson cannot hold: integers of any size, NaN and
 * the infinities. In a tree each is a string with a mark that nothing outside this process knows.
 */
#pragma once

#include <jansson.h>

#include "common/base/memory.h"

/* Like json_loadb, for any value. Strings may hold NUL. */
json_t *json_exact_load(Bytes text, size_t flags, json_error_t *problem);

/* The text of such a number, or NULL for any other value. */
const char *json_exact_number(const json_t *value);

/* Turns the marked strings back into numbers, in JSON text that starts at `from`. */
void json_exact_restore(Buffer *text, size_t from);
