/* Failures. A function returns a negative errno, and words the cause in its caller's Error. */
#pragma once

#include "common/base/scope.h"

typedef struct Error {
    char text[1024];
} Error;

/* Words the failure and returns `code`. `error` may be NULL. */
int error_set(Error *error, int code, const char *format, ...) PRINTF(3);

/* The same, followed by ": " and the text for errno. Returns -errno. */
int error_errno(Error *error, const char *format, ...) PRINTF(2);

/* Puts context and ": " before the text that `error` already holds. Returns `code`. */
int error_wrap(Error *error, int code, const char *format, ...) PRINTF(3);
