#include "common/base/memory.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_BLOCK_BYTES = 1024, LARGEST_SHARED_BLOCK_BYTES = 64 * 1024 };

typedef struct ArenaBlock {
    struct ArenaBlock *next;
    size_t used;
    size_t capacity;
    alignas(int64_t) char data[];
} ArenaBlock;

_Noreturn static void out_of_memory(void) {
    fputs("mayfly: out of memory\n", stderr);
    abort();
}

static void *checked(void *pointer) {
    if (!pointer)
        out_of_memory();
    return pointer;
}

void *xcalloc(size_t count, size_t size) {
    return checked(calloc(count ? count : 1, size ? size : 1));
}

void *xrealloc(void *pointer, size_t count, size_t size) {
    return checked(reallocarray(pointer, count ? count : 1, size ? size : 1));
}

char *xstrdup(const char *text) {
    return checked(strdup(text));
}

__attribute__((format(printf, 1, 0))) static char *format_list(const char *format,
                                                               va_list arguments) {
    char *text;
    if (vasprintf(&text, format, arguments) < 0)
        out_of_memory();
    return text;
}

char *xasprintf(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    return text;
}

Bytes bytes_of(const char *text) {
    return (Bytes){text, text ? strlen(text) : 0};
}

bool bytes_equal(Bytes a, Bytes b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

char *buffer_reserve(Buffer *buffer, size_t size) {
    if (size > SIZE_MAX / 4)
        out_of_memory();
    size_t needed = buffer->size + size + 1;
    if (!buffer->data || needed > buffer->capacity) {
        buffer->capacity = needed > 2 * buffer->capacity ? needed + 64 : 2 * buffer->capacity;
        buffer->data = xrealloc(buffer->data, buffer->capacity, 1);
    }
    buffer->data[buffer->size + size] = '\0';
    return buffer->data + buffer->size;
}

void buffer_append(Buffer *buffer, const void *data, size_t size) {
    char *end = buffer_reserve(buffer, size);
    if (size)
        memcpy(end, data, size);
    buffer->size += size;
}

void buffer_printf(Buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    buffer_append(buffer, text, strlen(text));
    free(text);
}

Bytes buffer_bytes(const Buffer *buffer) {
    return (Bytes){buffer->data ? buffer->data : "", buffer->size};
}

void buffer_clear(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}

static ArenaBlock *arena_add_block(Arena *arena, size_t size) {
    size_t capacity = arena->size < FIRST_BLOCK_BYTES            ? FIRST_BLOCK_BYTES
                      : arena->size > LARGEST_SHARED_BLOCK_BYTES ? LARGEST_SHARED_BLOCK_BYTES
                                                                 : arena->size;
    /* A large allocation gets a block to itself, behind the one that is still being filled. */
    bool alone = size > capacity / 2;
    capacity = alone ? size : capacity;
    ArenaBlock **link = alone && arena->blocks ? &arena->blocks->next : &arena->blocks;
    ArenaBlock *block = xcalloc(1, sizeof *block + capacity);
    block->capacity = capacity;
    block->next = *link;
    *link = block;
    arena->size += capacity;
    return block;
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
    size_t total;
    if (__builtin_mul_overflow(count, size, &total) || total > SIZE_MAX / 4)
        out_of_memory();
    total = (total + alignof(int64_t) - 1) & ~(alignof(int64_t) - 1);
    ArenaBlock *block = arena->blocks;
    if (!block || total > block->capacity - block->used)
        block = arena_add_block(arena, total);
    block->used += total;
    return block->data + block->used - total;
}

Bytes arena_bytes(Arena *arena, Bytes bytes) {
    if (!bytes.data)
        return bytes;
    if (bytes.size == 0)
        return (Bytes){"", 0};
    char *copy = arena_alloc(arena, bytes.size + 1, 1);
    memcpy(copy, bytes.data, bytes.size);
    return (Bytes){copy, bytes.size};
}

const char *arena_text(Arena *arena, const char *text) {
    return arena_bytes(arena, bytes_of(text)).data;
}

const char *arena_printf(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    const char *copy = arena_text(arena, text);
    free(text);
    return copy;
}

void arena_clear(Arena *arena) {
    /* The Arena itself may live in one of its blocks. */
    ArenaBlock *block = arena->blocks;
    *arena = (Arena){0};
    while (block) {
        ArenaBlock *next = block->next;
        free(block);
        block = next;
    }
}

void *arena_grow(Arena *arena, void *items, size_t count, size_t size) {
    /* The capacity is not stored: it is the count, rounded up to a power of two. */
    bool full = (count & (count - 1)) == 0;
    if (!full)
        return items;
    void *larger = arena_alloc(arena, count ? 2 * count : 1, size);
    if (count)
        memcpy(larger, items, count * size);
    return larger;
}

bool strings_contain(Strings strings, const char *text) {
    FOR_EACH (item, strings)
        if (strcmp(*item, text) == 0)
            return true;
    return false;
}

const char *pairs_find(Pairs pairs, const char *name) {
    for (size_t i = pairs.count; i-- > 0;)
        if (strcmp(pairs.items[i].name, name) == 0)
            return pairs.items[i].value;
    return NULL;
}
