#include "worker/run/step/trickle.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/clock.h"

enum { BYTES_PER_MS = 256, CHUNK_BYTES = 64 * 1024 };

Trickle trickle_make(TrickleSink *sink, void *context, Pairs secrets, int64_t burst_bytes) {
    return (Trickle){sink, context, {{secrets}, {secrets}}, .burst_bytes = 2 * burst_bytes};
}

static void send_held(Trickle *trickle) {
    for (int stream = 0; stream < 2; stream++) {
        Buffer *held = &trickle->held[stream];
        if (trickle->omitted[stream]) {
            AUTO(free)
            char *note =
                xasprintf("\n[... %" PRIu64 " bytes omitted ...]\n", trickle->omitted[stream]);
            trickle->sink(trickle->context, stream, bytes_of(note));
        }
        if (held->size)
            trickle->sink(trickle->context, stream, buffer_bytes(held));
        trickle->budget_bytes -= (int64_t)held->size;
        trickle->omitted[stream] = held->size = 0;
    }
}

bool trickle_flush(Trickle *trickle) {
    size_t size = trickle->held[0].size + trickle->held[1].size;
    int64_t passed_ms = clock_steady_ms() - trickle->sent_ms;
    int64_t budget =
        trickle->sent_ms ? trickle->budget_bytes + passed_ms * BYTES_PER_MS : INT64_MAX;
    if (size == 0 || budget <= 0 || (passed_ms < TRICKLE_PAUSE_MS && size < CHUNK_BYTES))
        return size > 0;
    trickle->budget_bytes = MIN(budget, trickle->burst_bytes);
    trickle->sent_ms += passed_ms;
    send_held(trickle);
    return false;
}

void trickle_add(Trickle *trickle, int stream, Bytes bytes) {
    Buffer *held = &trickle->held[stream];
    if (held->size > 2 * (size_t)CHUNK_BYTES) {
        size_t excess = held->size - CHUNK_BYTES;
        memmove(held->data, held->data + excess, held->size = CHUNK_BYTES);
        trickle->omitted[stream] += excess;
        trickle->has_omitted[stream] = true;
    }
    if (trickle->masks[stream].secrets.count)
        mask_feed(&trickle->masks[stream], bytes, held);
    else
        buffer_append(held, bytes.data, bytes.size);
    trickle_flush(trickle);
}

void trickle_finish(Trickle *trickle) {
    for (int stream = 0; stream < 2; stream++)
        mask_finish(&trickle->masks[stream], &trickle->held[stream]);
    send_held(trickle);
    for (int stream = 0; stream < 2; stream++)
        buffer_clear(&trickle->held[stream]);
}
