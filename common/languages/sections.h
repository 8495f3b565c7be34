/*
 * An INI file whose values may be shell scripts. Comments take a whole line, and a value goes on
 * over the lines that are indented deeper than its key. Quotes around a whole value are dropped.
 */
#pragma once

#include "common/base/error.h"
#include "common/base/memory.h"

typedef struct IniEntry {
    const char *section;
    const char *key;
    const char *value;
    int line;
} IniEntry;

typedef LIST(IniEntry) IniEntries;

/* The error reads "line N: cause". Not for two threads at once: inih's options are global. */
int sections_parse(Bytes text, Arena *arena, IniEntries *entries, Error *error);
