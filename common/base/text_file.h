/* Text that a person saved: UTF-8, or UTF-16 that begins with a byte-order mark. */
#pragma once

#include <iconv.h>
#include <stdio.h>

#include "common/base/error.h"
#include "common/base/memory.h"

typedef struct TextSource {
    FILE *file;
    iconv_t converter; /* NULL for UTF-8, which is left for the caller to check. */
    Buffer raw;        /* Read, and not yet handed on. */
    bool met_nul;
} TextSource;

/* Borrows `file`, which need not seek. */
int text_source_open(TextSource *source, FILE *file, Error *error);
void text_source_close(TextSource *source);

/* Appends some more as UTF-8, without the mark. Returns 0 at the end of the file, else 1. */
int text_source_read(TextSource *source, Buffer *out, Error *error);

/*
 * Reads a whole file, or stdin if `path` is NULL, into an empty `out`: valid UTF-8 with no mark and
 * no NUL, whose lines end in LF. -EFBIG if that is over `max_bytes`. The error names the file.
 */
int text_file_read(const char *path, size_t max_bytes, Buffer *out, Error *error);
