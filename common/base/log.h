/*
 * The log: one line per event on stderr, readable or JSON. Safe from any thread. Control codes
 * are escaped, so text from a job cannot forge a line.
 */
#pragma once

#include <stdbool.h>

#include "common/base/scope.h"

typedef enum LogLevel { LEVEL_ERROR, LEVEL_WARNING, LEVEL_INFO, LEVEL_DEBUG } LogLevel;

typedef enum LogFormat {
    FORMAT_TEXT,    /* Time, level, message, fields. */
    FORMAT_JSON,    /* The same as one object. */
    FORMAT_COMMAND, /* "mayfly: message", for a command. In force until log_configure. */
} LogFormat;

/* Call before any thread starts. Until then the level is LEVEL_WARNING. */
void log_configure(LogLevel level, LogFormat format);
bool log_enabled(LogLevel level);

/* `fields` is NULL, or names and values in turn with a NULL after them. */
void log_write(LogLevel level, const char *const *fields, const char *format, ...) PRINTF(3);

/* log_write(LEVEL_INFO, LOG_FIELDS("id", id, "batch", batch), "..."). NULL values are left out. */
#define LOG_FIELDS(...) ((const char *const[]){__VA_ARGS__, NULL})

#define log_error(...) log_write(LEVEL_ERROR, NULL, __VA_ARGS__)
#define log_warning(...) log_write(LEVEL_WARNING, NULL, __VA_ARGS__)
#define log_info(...) log_write(LEVEL_INFO, NULL, __VA_ARGS__)
#define log_debug(...) log_write(LEVEL_DEBUG, NULL, __VA_ARGS__)

/* Tells the person who typed a command, whatever the level: "mayfly: " and one escaped line. */
void say(const char *format, ...) PRINTF(1);

/* Shows `text` on a terminal's last line until anything else is logged or said. NULL erases it. */
void log_show_status(const char *text);
