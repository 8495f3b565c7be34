#include "common/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"

__attribute__((format(printf, 3, 0))) static void compose(Error *error, const char *cause,
                                                          const char *format, va_list arguments) {
    if (!error)
        return;
    /* A copy, since the cause or an argument may be the error's own text. */
    Error composed;
    vsnprintf(composed.text, sizeof composed.text, format, arguments);
    size_t used = strlen(composed.text);
    if (cause)
        snprintf(composed.text + used, sizeof composed.text - used, ": %s", cause);
    /* Errors end up in Avro strings, but a name may not be UTF-8, nor what the cut above leaves. */
    for (char *at = composed.text; *(at += utf8_valid_prefix(bytes_of(at)));)
        *at = '?';
    *error = composed;
}

int error_set(Error *error, int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(error, NULL, format, arguments);
    va_end(arguments);
    return code;
}

int error_errno(Error *error, const char *format, ...) {
    int code = errno ? errno : EIO;
    char buffer[128];
    va_list arguments;
    va_start(arguments, format);
    compose(error, strerror_r(code, buffer, sizeof buffer), format, arguments);
    va_end(arguments);
    return -code;
}

int error_wrap(Error *error, int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(error, error ? error->text : NULL, format, arguments);
    va_end(arguments);
    return code;
}
