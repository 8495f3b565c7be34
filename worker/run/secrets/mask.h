/* Replaces secret values in a stream with "***", wherever the writes happen to split them. */
#pragma once

#include "common/base/memory.h"

/* Set `secrets` in a zeroed Mask. Only the values matter. */
typedef struct Mask {
    Pairs secrets;
    Buffer held;    /* Bytes that may turn out to start a secret. */
    size_t covered; /* How many of them belong to a secret that is already masked. */
} Mask;

/* What to look for. A value that was kept in a file ends in a line break, which programs strip. */
Bytes mask_core(const char *value);

/* Appends to `out` as much of the stream as is certain. */
void mask_feed(Mask *mask, Bytes bytes, Buffer *out);

/* Appends the rest, and frees what the Mask holds. */
void mask_finish(Mask *mask, Buffer *out);

/* A masked copy of a whole text. */
Bytes mask_copy(Pairs secrets, Bytes bytes, Arena *arena);
