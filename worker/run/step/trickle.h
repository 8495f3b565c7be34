/*
 * Output on its way to someone who follows it: masked, gathered into chunks, and held to a rate.
 * Of a flood, the latest part gets through, after a line that counts what was left out.
 */
#pragma once

#include "worker/run/secrets/mask.h"

enum { TRICKLE_PAUSE_MS = 10 };

/* `stream` is 0 for stdout and 1 for stderr. */
typedef void TrickleSink(void *context, int stream, Bytes bytes);

typedef struct Trickle {
    TrickleSink *sink;
    void *context;
    Mask masks[2];
    Buffer held[2];
    uint64_t omitted[2]; /* Since the last chunk. */
    bool has_omitted[2];
    int64_t budget_bytes, burst_bytes, sent_ms;
} Trickle;

/* The rate applies only after `burst_bytes`. */
Trickle trickle_make(TrickleSink *sink, void *context, Pairs secrets, int64_t burst_bytes);
void trickle_add(Trickle *trickle, int stream, Bytes bytes);
/* Sends what is due. Returns whether to call it again in TRICKLE_PAUSE_MS. */
bool trickle_flush(Trickle *trickle);
/* Sends the rest, and frees what the Trickle holds. */
void trickle_finish(Trickle *trickle);
