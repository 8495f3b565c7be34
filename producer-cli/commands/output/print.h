/* Writing to stdout. */
#pragma once

#include <jansson.h>

#include "common/base/error.h"
#include "common/base/memory.h"

DEFINE_AUTO(json_t, json_decref)

/* Prints `value` on one line, and frees it. */
void print_json(json_t *value);

/* Prints text of a job's making so that it cannot steer the terminal. See text_append_escaped. */
void print_escaped(Bytes text, const char *keep);

/* Prints one line, escaped in the same way. */
void print_line(const char *format, ...) PRINTF(1);

/* A member of a JSON object, for printing: 0 or "" if it is absent. */
long long json_number_at(const json_t *object, const char *name);
const char *json_text_at(const json_t *object, const char *name);

/* Fails if anything printed so far could not be written. */
int print_flush(Error *error);

/* `word` as a shell would need it typed. The caller frees it. */
char *shell_quote(const char *word);
