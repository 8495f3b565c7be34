#include "worker/run/secrets/mask.h"

#include <ctype.h>
#include <string.h>

#define UNDECIDED SIZE_MAX

Bytes mask_core(const char *value) {
    while (isspace((unsigned char)*value))
        value++;
    size_t size = strlen(value);
    while (size > 0 && isspace((unsigned char)value[size - 1]))
        size--;
    return (Bytes){value, size};
}

/* The length of the longest secret that `text` starts with, or UNDECIDED if it is too short. */
static size_t secret_at(Pairs secrets, Bytes text, bool at_end) {
    size_t longest = 0;
    FOR_EACH (secret, secrets) {
        if (secret->value[0] != text.data[0] && !isspace((unsigned char)secret->value[0]))
            continue;
        Bytes core = mask_core(secret->value);
        size_t size = core.size;
        if (memcmp(core.data, text.data, size < text.size ? size : text.size) != 0)
            continue;
        if (size > text.size && !at_end)
            return UNDECIDED;
        if (size <= text.size && size > longest)
            longest = size;
    }
    return longest;
}

/* Looks for a secret at every byte, inside other secrets too, so that overlaps leak nothing. */
static void release(Mask *mask, bool at_end, Buffer *out) {
    Buffer *held = &mask->held;
    size_t done = mask->covered; /* Bytes before this are copied or masked. */
    size_t at = 0;
    for (; at < held->size; at++) {
        size_t size = secret_at(mask->secrets, (Bytes){held->data + at, held->size - at}, at_end);
        if (size == UNDECIDED)
            break;
        if (size > 0 && at >= done) {
            buffer_append(out, held->data + done, at - done);
            buffer_append(out, "***", 3);
        }
        if (size > 0 && at + size > done)
            done = at + size;
    }
    if (at > done)
        buffer_append(out, held->data + done, at - done);
    mask->covered = done > at ? done - at : 0;
    held->size -= at;
    if (held->size > 0)
        memmove(held->data, held->data + at, held->size);
}

void mask_feed(Mask *mask, Bytes bytes, Buffer *out) {
    buffer_append(&mask->held, bytes.data, bytes.size);
    release(mask, false, out);
}

void mask_finish(Mask *mask, Buffer *out) {
    release(mask, true, out);
    buffer_clear(&mask->held);
}

Bytes mask_copy(Pairs secrets, Bytes bytes, Arena *arena) {
    if (secrets.count == 0)
        return arena_bytes(arena, bytes);
    AUTO(buffer_clear) Buffer out = {0};
    Mask mask = {.secrets = secrets};
    mask_feed(&mask, bytes, &out);
    mask_finish(&mask, &out);
    return arena_bytes(arena, buffer_bytes(&out));
}
