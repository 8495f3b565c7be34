/* Bounding the output that one result keeps. */
#include <string.h>
#include <sys/param.h>

#include "common/model/result.h"

/* Leaves room for the other fields of an ordinary result. */
#define OUTPUT_MAX_BYTES (RESULT_MAX_BYTES - 6 * KIB)

typedef LIST(Stream *) Streams;

static void streams_add(Arena *arena, Streams *streams, RunResult *run) {
    *LIST_ADD(arena, streams) = &run->out;
    *LIST_ADD(arena, streams) = &run->err;
}

static Streams streams_of(Result *result, Arena *arena) {
    Streams streams = {0};
    streams_add(arena, &streams, &result->run);
    if (result->build)
        streams_add(arena, &streams, result->build);
    FOR_EACH (item, result->cases)
        streams_add(arena, &streams, item);
    return streams;
}

static size_t bytes_within(Streams streams, size_t cap) {
    size_t sum = 0;
    FOR_EACH (stream, streams)
        sum += MIN((*stream)->kept.size, cap);
    return sum;
}

size_t result_output_bytes(Result *result) {
    AUTO(arena_clear) Arena scratch = {0};
    return bytes_within(streams_of(result, &scratch), SIZE_MAX);
}

void result_cut_output(Result *result, size_t max_bytes) {
    AUTO(arena_clear) Arena scratch = {0};
    Streams streams = streams_of(result, &scratch);
    size_t cap = 0;
    for (size_t step = RESULT_MAX_BYTES; step > 0; step /= 2)
        if (bytes_within(streams, cap + step) <= max_bytes)
            cap += step;
    FOR_EACH (item, streams) {
        Stream *stream = *item;
        if (stream->kept.size <= cap)
            continue;
        char *kept = arena_alloc(&result->arena, cap + 1, 1);
        size_t tail = cap / 2;
        memcpy(kept, stream->kept.data, cap - tail);
        memcpy(kept + cap - tail, stream->kept.data + stream->kept.size - tail, tail);
        stream->kept = (Bytes){kept, cap};
        stream->truncated = true;
    }
}

void result_add_note(Result *result, const char *sentence) {
    const char *before = result->run.message;
    result->run.message =
        arena_printf(&result->arena, "%s%s%s", before ? before : "", before ? " " : "", sentence);
}

void result_fit(Result *result) {
    if (result_output_bytes(result) <= OUTPUT_MAX_BYTES)
        return;
    result_cut_output(result, OUTPUT_MAX_BYTES);
    result_add_note(result, "The output was cut to fit the limit of 8 MiB.");
    result->cut_to_fit = true;
}
