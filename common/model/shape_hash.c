/* The canonical form behind job_sha256 and input_sha256. docs/hashes.md defines it for users. */
#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "common/model/shape.h"

typedef struct HashEntry {
    const char *name;
    const Shape *shape;
    const void *value;
} HashEntry;

static void hash_value(Hasher *hasher, const Shape *shape, const void *value);

static void hash_raw(Hasher *hasher, const char *text) {
    hasher_add(hasher, text, strlen(text));
}

static void hash_integer(Hasher *hasher, int64_t value) {
    char text[32];
    snprintf(text, sizeof text, "i%" PRId64 "e", value);
    hash_raw(hasher, text);
}

static void hash_bytes(Hasher *hasher, Bytes bytes) {
    char length[32];
    snprintf(length, sizeof length, "%zu:", bytes.size);
    hash_raw(hasher, length);
    hasher_add(hasher, bytes.data, bytes.size);
}

static void hash_double(Hasher *hasher, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = htobe64(bits);
    hash_bytes(hasher, (Bytes){(const char *)&bits, sizeof bits});
}

static void hash_content(Hasher *hasher, const Content *content) {
    if (!content->blob) {
        hash_bytes(hasher, content->bytes);
        return;
    }
    hash_raw(hasher, "d4:blob");
    hash_bytes(hasher, bytes_of(content->blob));
    hash_raw(hasher, "e");
}

static int entry_compare(const void *a, const void *b) {
    return strcmp(((const HashEntry *)a)->name, ((const HashEntry *)b)->name);
}

static void hash_entries(Hasher *hasher, HashEntry *entries, size_t count) {
    qsort(entries, count, sizeof *entries, entry_compare);
    hash_raw(hasher, "d");
    for (size_t i = 0; i < count; i++) {
        hash_bytes(hasher, bytes_of(entries[i].name));
        hash_value(hasher, entries[i].shape, entries[i].value);
    }
    hash_raw(hasher, "e");
}

static void hash_record(Hasher *hasher, const Shape *shape, const char *record,
                        bool (*wanted)(const char *)) {
    size_t count = 0;
    while (shape->fields[count].name)
        count++;
    AUTO(free) HashEntry *entries = xcalloc(count, sizeof *entries);
    count = 0;
    for (const Field *field = shape->fields; field->name; field++)
        if (!shape_is_default(field->shape, record + field->offset) &&
            (!wanted || wanted(field->name)))
            entries[count++] = (HashEntry){field->name, field->shape, record + field->offset};
    hash_entries(hasher, entries, count);
}

static void hash_map(Hasher *hasher, const Shape *shape, const AnyList *list) {
    AUTO(free) HashEntry *entries = xcalloc(list->count, sizeof *entries);
    for (size_t i = 0; i < list->count; i++)
        entries[i] =
            (HashEntry){*shape_key(shape, list, i), shape->inner, shape_item(shape, list, i)};
    hash_entries(hasher, entries, list->count);
}

static void hash_value(Hasher *hasher, const Shape *shape, const void *value) {
    switch (shape->kind) {
    case KIND_BOOL:
        hash_integer(hasher, *(const bool *)value);
        break;
    case KIND_LONG:
        hash_integer(hasher, *(const int64_t *)value);
        break;
    case KIND_MAYBE_LONG:
    case KIND_DURATION:
    case KIND_SIZE:
    case KIND_TIME:
        hash_integer(hasher, ((const MaybeLong *)value)->value);
        break;
    case KIND_MAYBE_DOUBLE:
        hash_double(hasher, ((const MaybeDouble *)value)->value);
        break;
    case KIND_ENUM:
        hash_bytes(hasher, bytes_of(shape->symbols[*(const int *)value]));
        break;
    case KIND_TEXT:
        hash_bytes(hasher, bytes_of(*(const char *const *)value));
        break;
    case KIND_SOURCE:
    case KIND_OUTPUT:
    case KIND_BINARY:
        hash_bytes(hasher, *(const Bytes *)value);
        break;
    case KIND_CONTENT:
        hash_content(hasher, value);
        break;
    case KIND_RECORD:
        hash_record(hasher, shape, value, NULL);
        break;
    case KIND_POINTER:
        hash_record(hasher, shape->inner, *(const char *const *)value, NULL);
        break;
    case KIND_ARRAY:
        hash_raw(hasher, "l");
        for (size_t i = 0; i < ((const AnyList *)value)->count; i++)
            hash_value(hasher, shape->inner, shape_item(shape, value, i));
        hash_raw(hasher, "e");
        break;
    case KIND_MAP:
        hash_map(hasher, shape, value);
        break;
    }
}

Sha256 shape_sha256(const Shape *record, const void *value, bool (*wanted)(const char *field)) {
    AUTO(hasher_free) Hasher *hasher = hasher_new();
    hash_record(hasher, record, value, wanted);
    return hasher_finish(hasher);
}
