/*
 * Allocation. Every size is capped before it gets here, so running out of memory is fatal:
 * the process aborts, and the fleet gives its jobs to another worker.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/scope.h"

void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull, malloc));
void *xrealloc(void *pointer, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull, malloc));
char *xasprintf(const char *format, ...) PRINTF(1) __attribute__((returns_nonnull, malloc));

/* A view of bytes that something else owns. NULL `data` means absent, which is not empty. */
typedef struct Bytes {
    const char *data;
    size_t size;
} Bytes;

Bytes bytes_of(const char *text);
bool bytes_equal(Bytes a, Bytes b);

/* Bytes that grow, always followed by a NUL once written to. A zeroed Buffer is empty. */
typedef struct Buffer {
    char *data;
    size_t size;
    size_t capacity;
} Buffer;

/* Makes room for `size` more bytes and returns where they go. The caller adds to `size`. */
char *buffer_reserve(Buffer *buffer, size_t size);
void buffer_append(Buffer *buffer, const void *data, size_t size);
void buffer_printf(Buffer *buffer, const char *format, ...) PRINTF(2);
/* Never absent. */
Bytes buffer_bytes(const Buffer *buffer);
void buffer_clear(Buffer *buffer);

/* For `AUTO(buffer_clear) Buffer buffer = {0}`. */
static inline void buffer_clear_at_exit(Buffer *buffer) {
    buffer_clear(buffer);
}

/* Allocations that are freed together. A zeroed Arena is empty. Not for two threads at once. */
typedef struct Arena {
    struct ArenaBlock *blocks;
    size_t size; /* Bytes held from malloc. */
} Arena;

/* Zeroed memory. */
void *arena_alloc(Arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
/* A copy with a NUL after it. Absent stays absent. */
Bytes arena_bytes(Arena *arena, Bytes bytes);
/* NULL stays NULL. */
const char *arena_text(Arena *arena, const char *text);
const char *arena_printf(Arena *arena, const char *format, ...) PRINTF(2);
void arena_clear(Arena *arena);

static inline void arena_clear_at_exit(Arena *arena) {
    arena_clear(arena);
}

/* An array in an arena. A zeroed list is empty. */
#define LIST(Type)                                                                                 \
    struct {                                                                                       \
        Type *items; /* NOLINT(bugprone-macro-parentheses) */                                      \
        size_t count;                                                                              \
    }

/* Adds a zeroed item to a list that only LIST_ADD has filled. Earlier item pointers go stale. */
#define LIST_ADD(arena, list)                                                                      \
    ((list)->items = arena_grow((arena), (list)->items, (list)->count, sizeof *(list)->items),     \
     &(list)->items[(list)->count++])
void *arena_grow(Arena *arena, void *items, size_t count, size_t size)
    __attribute__((returns_nonnull));

/* Points `item` at each item of a list in turn. */
#define FOR_EACH(item, list)                                                                       \
    for (__typeof__(&*(list).items) item = (list).items; /* NOLINT(bugprone-macro-parentheses) */  \
         (item) && (item) < (list).items + (list).count; (item)++)

typedef LIST(const char *) Strings;

typedef struct Pair {
    const char *name;
    const char *value;
} Pair;

typedef LIST(Pair) Pairs;

bool strings_contain(Strings strings, const char *text);
/* The value of the last pair with that name, or NULL. */
const char *pairs_find(Pairs pairs, const char *name);
