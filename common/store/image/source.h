/* What the SOURCE of `mayfly image import` means. */
#pragma once

#include "common/base/error.h"
#include "common/base/memory.h"

typedef struct ImageSource {
    const char *reference; /* In a registry. Otherwise NULL, and there is a path. */
    const char *path;      /* A folder, an archive, or "-" for stdin. */
    const char *tag;       /* Picks one image of several at the path. May be NULL. */
} ImageSource;

/* Looks at the file system, but not the network. A mistyped path is not taken for a reference. */
int image_source_parse(const char *text, Arena *arena, ImageSource *out, Error *error);
