/* Cutting a result down to what one Kafka record may hold. */
#include <string.h>
#include <sys/param.h>

#include "common/model/shape.h"

enum {
    NUMBER_MAX_BYTES = 11,        /* A union's branch and a long. */
    NOTE_MAX_BYTES = 256,         /* What fitting adds to the message. */
    LATE_FIELDS_BYTES = 4096,     /* What the fleet may fill in afterwards. */
    STREAM_FLOOR_BYTES = 64 * KIB /* Files give way before a stream is cut below this. */
};

#define BUDGET_BYTES (RESULT_MAX_BYTES - NOTE_MAX_BYTES - LATE_FIELDS_BYTES)

/* No less than the encoded size, and far cheaper than encoding. */
static size_t size_bound(const Shape *shape, const void *value) {
    size_t size = NUMBER_MAX_BYTES;
    switch (shape->kind) {
    case KIND_BOOL:
    case KIND_ENUM:
        return 1;
    case KIND_TEXT:
        return size + bytes_of(*(const char *const *)value).size * 3; /* U+FFFD for a bad byte. */
    case KIND_OUTPUT:
    case KIND_BINARY:
        return size + ((const Bytes *)value)->size;
    case KIND_POINTER:
        return *(void *const *)value ? size_bound(shape->inner, *(void *const *)value) : 1;
    case KIND_RECORD:
        for (const Field *field = shape->fields; field->name; field++)
            size += size_bound(field->shape, (const char *)value + field->offset);
        return size;
    case KIND_ARRAY:
    case KIND_MAP:
        for (size_t i = 0; i < ((const AnyList *)value)->count; i++) {
            size += size_bound(shape->inner, shape_item(shape, value, i));
            if (shape->kind == KIND_MAP)
                size += NUMBER_MAX_BYTES + strlen(*shape_key(shape, value, i));
        }
        return size;
    default:
        return size;
    }
}

static size_t excess(const Result *result) {
    size_t size = size_bound(&result_shape, result);
    return size > BUDGET_BYTES ? size - BUDGET_BYTES : 0;
}

typedef LIST(Stream *) Streams;

static void streams_add(Arena *arena, Streams *streams, RunResult *run) {
    *LIST_ADD(arena, streams) = &run->out;
    *LIST_ADD(arena, streams) = &run->err;
}

static size_t bytes_above(Streams streams, size_t cap) {
    size_t sum = 0;
    FOR_EACH (stream, streams)
        sum += (*stream)->kept.size - MIN((*stream)->kept.size, cap);
    return sum;
}

/* Caps every stream at the greatest length that saves enough, but no lower than `floor`. */
static void cut_streams(Result *result, Streams streams, size_t floor) {
    size_t needed = excess(result), cap = floor;
    for (size_t step = RESULT_MAX_BYTES; needed && step > 0; step /= 2)
        if (bytes_above(streams, cap + step) >= needed)
            cap += step;
    FOR_EACH (item, streams) {
        Stream *stream = *item;
        if (!needed || stream->kept.size <= cap)
            continue;
        char *kept = arena_alloc(&result->arena, cap + 1, 1);
        size_t tail = cap / 2;
        memcpy(kept, stream->kept.data, cap - tail);
        memcpy(kept + cap - tail, stream->kept.data + stream->kept.size - tail, tail);
        stream->kept = (Bytes){kept, cap};
        stream->truncated = true;
    }
}

/* The last files go first. */
static void cut_files(Result *result) {
    size_t needed = excess(result), saved = 0;
    for (size_t i = result->files.count; i-- > 0 && saved < needed;) {
        ResultFile *file = &result->files.items[i];
        if (file->data.size == 0)
            continue;
        saved += file->data.size;
        *LIST_ADD(&result->arena, &result->skipped_files) =
            (SkippedFile){file->path, "result_too_large"};
        memmove(file, file + 1, (--result->files.count - i) * sizeof *file);
    }
}

/* Only many thousands of long paths or messages get this far. */
static void cut_details(Result *result) {
    if (excess(result))
        FOR_EACH (item, result->cases)
            item->message = NULL;
    size_t *counts[] = {&result->skipped_files.count, &result->files.count,
                        &result->connections.count};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        while (*counts[i] && excess(result))
            *counts[i] /= 2;
}

void result_fit(Result *result) {
    if (!excess(result))
        return;
    AUTO(arena_clear) Arena scratch = {0};
    Streams streams = {0};
    streams_add(&scratch, &streams, &result->run);
    if (result->build)
        streams_add(&scratch, &streams, result->build);
    FOR_EACH (item, result->cases)
        streams_add(&scratch, &streams, item);

    cut_streams(result, streams, STREAM_FLOOR_BYTES);
    cut_files(result);
    cut_streams(result, streams, 0);
    cut_details(result);

    if (!result->cut_to_fit)
        result->run.message = arena_printf(
            &result->arena, "%s%sThe result was cut to fit the limit of 8 MiB.",
            result->run.message ? result->run.message : "", result->run.message ? " " : "");
    result->cut_to_fit = true;
}
