/* Times, sizes and numbers as people write them. Parsers word a failure in `error`. */
#pragma once

#include <stdint.h>

#include "common/base/error.h"

#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* "2" (seconds), "1.5s", "500ms", "2m", "1h30m", "7d". Part of a millisecond rounds up. */
int duration_parse(const char *text, int64_t *ms, Error *error);
/* "1024" (bytes), "4k", "512m", "1GiB", "1.5 GB". Every unit is a power of 1024, as in Docker. */
int size_parse(const char *text, int64_t *bytes, Error *error);
/* RFC 3339, such as "2030-01-31T12:00:00Z". The offset is required. */
int time_parse(const char *text, int64_t *epoch_ms, Error *error);
int integer_parse(const char *text, int64_t *value, Error *error);
int number_parse(const char *text, double *value, Error *error);

/* Returned by value, so `printf("%s", size_text(n).text)` works. The parsers read these back. */
typedef struct UnitText {
    char text[40];
} UnitText;

UnitText duration_text(int64_t ms);
UnitText size_text(int64_t bytes);
UnitText time_text(int64_t epoch_ms);
