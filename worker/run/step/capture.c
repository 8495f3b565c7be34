#include "worker/run/step/capture.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"

enum { MARKER_ROOM = 52, SMALLEST_MARKED_LIMIT = 256, UTF8_MAX_CONTINUATIONS = 3 };

static void keep(Capture *capture, Bytes bytes) {
    Buffer *kept = &capture->kept;
    size_t head = capture->limit / 2;
    size_t tail = capture->limit - head;
    capture->masked += bytes.size;
    buffer_append(kept, bytes.data, bytes.size);
    /* The tail may double before it is moved down, so a flood costs one extra copy per byte. */
    if (kept->size > head + 2 * tail) {
        memmove(kept->data + head, kept->data + kept->size - tail, tail);
        kept->size = head + tail;
    }
}

void capture_feed(Capture *capture, Bytes bytes) {
    capture->written += bytes.size;
    if (capture->mask.secrets.count == 0) {
        keep(capture, bytes);
        return;
    }
    AUTO(buffer_clear) Buffer masked = {0};
    mask_feed(&capture->mask, bytes, &masked);
    keep(capture, buffer_bytes(&masked));
}

static bool continues_character(char byte) {
    return ((unsigned char)byte & 0xc0) == 0x80;
}

static Bytes cut(const Capture *capture, Arena *arena) {
    Bytes kept = buffer_bytes(&capture->kept);
    bool marked = capture->limit >= SMALLEST_MARKED_LIMIT;
    size_t room = capture->limit - (marked ? MARKER_ROOM : 0);
    size_t head = room / 2;
    size_t tail = room - head;
    size_t whole = utf8_valid_prefix((Bytes){kept.data, head});
    if (head - whole <= UTF8_MAX_CONTINUATIONS)
        head = whole;
    for (int i = 0; i < UTF8_MAX_CONTINUATIONS && tail > 0; i++)
        tail -= continues_character(kept.data[kept.size - tail]);

    AUTO(buffer_clear) Buffer out = {0};
    buffer_append(&out, kept.data, head);
    if (marked)
        buffer_printf(&out, "\n[... %" PRIu64 " bytes omitted ...]\n",
                      capture->masked - head - tail);
    buffer_append(&out, kept.data + kept.size - tail, tail);
    return arena_bytes(arena, buffer_bytes(&out));
}

Bytes capture_finish(Capture *capture, Arena *arena, bool *truncated) {
    AUTO(buffer_clear) Buffer rest = {0};
    mask_finish(&capture->mask, &rest);
    keep(capture, buffer_bytes(&rest));
    *truncated = capture->masked > capture->limit;
    Bytes bytes =
        *truncated ? cut(capture, arena) : arena_bytes(arena, buffer_bytes(&capture->kept));
    buffer_clear(&capture->kept);
    return bytes;
}
