#include "common/model/shape.h"

#include <string.h>

void shape_make_items(const Shape *shape, AnyList *list, size_t count, Arena *arena) {
    size_t capacity = 1;
    while (capacity < count)
        capacity *= 2;
    *list = (AnyList){count ? arena_alloc(arena, capacity, shape->size) : NULL, count};
}

void *shape_make_record(const Shape *record, Arena **arena) {
    if (!record->has_arena)
        return arena_alloc(*arena, 1, record->size);
    *arena = xcalloc(1, record->size);
    return *arena;
}

int shape_symbol(const Shape *shape, const char *symbol) {
    for (int i = 0; shape->symbols[i]; i++)
        if (strcmp(shape->symbols[i], symbol) == 0)
            return i;
    return -1;
}

bool shape_is_default(const Shape *shape, const void *value) {
    switch (shape->kind) {
    case KIND_BOOL:
        return !*(const bool *)value;
    case KIND_LONG:
        return *(const int64_t *)value == 0;
    case KIND_MAYBE_LONG:
    case KIND_DURATION:
    case KIND_SIZE:
    case KIND_TIME:
        return !((const MaybeLong *)value)->set;
    case KIND_MAYBE_DOUBLE:
        return !((const MaybeDouble *)value)->set;
    case KIND_ENUM:
        return *(const int *)value == 0;
    case KIND_TEXT:
    case KIND_POINTER:
        return !*(void *const *)value;
    case KIND_SOURCE:
    case KIND_BINARY:
        return !((const Bytes *)value)->data;
    case KIND_OUTPUT:
        return ((const Bytes *)value)->size == 0;
    case KIND_CONTENT:
        return !content_is_set(*(const Content *)value);
    case KIND_ARRAY:
    case KIND_MAP:
        return ((const AnyList *)value)->count == 0;
    case KIND_RECORD:
        for (const Field *field = shape->fields; field->name; field++)
            if (!shape_is_default(field->shape, (const char *)value + field->offset))
                return false;
    }
    return true;
}

static void copy_list(const Shape *shape, AnyList *to, const AnyList *from, Arena *arena) {
    shape_make_items(shape, to, from->count, arena);
    for (size_t i = 0; i < from->count; i++) {
        if (shape->kind == KIND_MAP)
            *shape_key(shape, to, i) = arena_text(arena, *shape_key(shape, from, i));
        shape_copy(shape->inner, shape_item(shape, to, i), shape_item(shape, from, i), arena);
    }
}

void shape_copy(const Shape *shape, void *to, const void *from, Arena *arena) {
    switch (shape->kind) {
    case KIND_BOOL:
        *(bool *)to = *(const bool *)from;
        break;
    case KIND_LONG:
        *(int64_t *)to = *(const int64_t *)from;
        break;
    case KIND_MAYBE_LONG:
    case KIND_DURATION:
    case KIND_SIZE:
    case KIND_TIME:
        *(MaybeLong *)to = *(const MaybeLong *)from;
        break;
    case KIND_MAYBE_DOUBLE:
        *(MaybeDouble *)to = *(const MaybeDouble *)from;
        break;
    case KIND_ENUM:
        *(int *)to = *(const int *)from;
        break;
    case KIND_TEXT:
        *(const char **)to = arena_text(arena, *(const char *const *)from);
        break;
    case KIND_SOURCE:
    case KIND_OUTPUT:
    case KIND_BINARY:
        *(Bytes *)to = arena_bytes(arena, *(const Bytes *)from);
        break;
    case KIND_CONTENT:
        *(Content *)to = (Content){arena_bytes(arena, ((const Content *)from)->bytes),
                                   arena_text(arena, ((const Content *)from)->blob)};
        break;
    case KIND_RECORD:
        for (const Field *field = shape->fields; field->name; field++)
            shape_copy(field->shape, (char *)to + field->offset, (const char *)from + field->offset,
                       arena);
        break;
    case KIND_POINTER:
        if (*(void *const *)from) {
            *(void **)to = shape_make_record(shape->inner, &arena);
            shape_copy(shape->inner, *(void **)to, *(void *const *)from, arena);
        }
        break;
    case KIND_ARRAY:
    case KIND_MAP:
        copy_list(shape, to, from, arena);
        break;
    }
}
