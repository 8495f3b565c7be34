/* JSON objects as rows of CSV, in which no text is a formula to a spreadsheet. */
#pragma once

#include <jansson.h>

#include "common/base/memory.h"

void csv_append_names(Buffer *out, json_t *object);
/* Null is an empty cell, and an object or an array is its JSON. */
void csv_append_values(Buffer *out, json_t *object);
