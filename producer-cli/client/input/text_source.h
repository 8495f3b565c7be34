/* A text file as UTF-8, whichever Unicode encoding it was saved in. */
#pragma once

#include <iconv.h>
#include <stdio.h>

#include "common/base/error.h"
#include "common/base/memory.h"

typedef struct TextSource {
    FILE *file;
    const char *encoding; /* NULL for UTF-8, which passes unchecked. */
    iconv_t converter;
    Buffer raw; /* Read, and not yet handed on. */
} TextSource;

/* Tells the encoding from the first bytes, and refuses what is plainly not text. */
int text_source_open(TextSource *source, FILE *file, Error *error);
void text_source_close(TextSource *source);

/* Appends some more text. Returns 0 at the end of the file, else 1. */
int text_source_read(TextSource *source, Buffer *out, Error *error);

/* Reads a whole text file. */
int text_file_read(const char *path, size_t max_bytes, Buffer *out, Error *error);
