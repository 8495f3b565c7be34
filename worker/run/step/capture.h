/*
 * What is kept of one output stream: all of it, or its head and its tail. Secrets are masked
 * before anything is cut, so a cut cannot leave half of one behind.
 */
#pragma once

#include "worker/run/secrets/mask.h"

/* Set `limit` and `mask.secrets` in a zeroed Capture. It holds under twice `limit` bytes. */
typedef struct Capture {
    size_t limit;
    Mask mask;
    uint64_t written; /* By the program. */
    uint64_t masked;  /* The stream's length after masking. */
    Buffer kept;      /* The first limit / 2 bytes, then the latest ones. */
} Capture;

void capture_feed(Capture *capture, Bytes bytes);

/*
 * Returns at most `limit` bytes, and frees what the Capture holds. A cut falls between UTF-8
 * characters and, if the limit leaves room, is marked by a line that counts the bytes left out.
 */
Bytes capture_finish(Capture *capture, Arena *arena, bool *truncated);
