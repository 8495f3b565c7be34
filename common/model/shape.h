/*
 * Where each field of a schema lives in its struct. Avro, JSON, copying and hashing are each
 * written once, over these tables. A test holds them to the .avsc files.
 */
#pragma once

#include <jansson.h>

#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/model/value.h"

typedef enum Kind {
    KIND_BOOL,
    KIND_LONG,
    KIND_MAYBE_LONG,
    KIND_DURATION, /* These three are MaybeLongs with a JSON form of their own. */
    KIND_SIZE,
    KIND_TIME,
    KIND_MAYBE_DOUBLE,
    KIND_ENUM,
    KIND_TEXT,   /* const char *, so no NUL inside. */
    KIND_SOURCE, /* Bytes that are text. */
    KIND_OUTPUT, /* Bytes that are usually text. */
    KIND_BINARY, /* Bytes. */
    KIND_CONTENT,
    KIND_RECORD,  /* A struct in place. Null on the wire when all of it has its default. */
    KIND_POINTER, /* A pointer to a struct. */
    KIND_ARRAY,   /* A LIST. */
    KIND_MAP,     /* A LIST of structs that start with their key. */
} Kind;

typedef struct Field Field;

typedef struct Shape {
    Kind kind;
    size_t size;                /* Of a record, or of a list's item. */
    const Field *fields;        /* RECORD: in the schema's order, up to one with no name. */
    const struct Shape *inner;  /* POINTER, ARRAY, MAP: the shape of the value. */
    size_t inner_offset;        /* MAP: where the value is in an item. */
    const char *const *symbols; /* ENUM: up to a NULL. */
    bool has_arena;             /* RECORD: it starts with its own Arena, and is freed by itself. */
} Shape;

struct Field {
    const char *name;
    size_t offset;
    const Shape *shape;
    const char *json_name; /* Where JSON's differs. */
};

/* Any LIST. */
typedef struct __attribute__((may_alias)) AnyList {
    char *items;
    size_t count;
} AnyList;

extern const Shape job_shape, result_shape, audit_shape, limits_shape, job_file_shape;
extern const Shape run_shape, call_shape, call_record_shape;
/* A CONTENT that is JSON text. In the JSON form it stands as a value, or else as NAME_blob. */
extern const Shape json_content_shape;

static inline const char *field_json_name(const Field *field) {
    return field->json_name ? field->json_name : field->name;
}

/* The value of item `index` in an ARRAY or MAP. */
static inline void *shape_item(const Shape *shape, const AnyList *list, size_t index) {
    return list->items + index * shape->size + shape->inner_offset;
}

static inline const char **shape_key(const Shape *shape, const AnyList *list, size_t index) {
    return (const char **)(list->items + index * shape->size);
}

/* Gives an ARRAY or MAP `count` zeroed items, with room for LIST_ADD to go on from there. */
void shape_make_items(const Shape *shape, AnyList *list, size_t count, Arena *arena);
/* Makes the record behind a POINTER, and sets *arena to the one that its fields belong in. */
void *shape_make_record(const Shape *record, Arena **arena);

/* The position of `symbol` in an ENUM, or -1. */
int shape_symbol(const Shape *shape, const char *symbol);
bool shape_is_default(const Shape *shape, const void *value);
/* `to` must be zeroed. */
void shape_copy(const Shape *shape, void *to, const void *from, Arena *arena);

/*
 * Hashes the named fields of a record, and its other fields not at all. The form is bencode with
 * defaults left out, so a field that a later release adds does not change an old hash.
 */
Sha256 shape_sha256(const Shape *record, const void *value, bool (*wanted)(const char *field));

/* With `sparse`, fields that have their default are left out. */
json_t *shape_to_json(const Shape *shape, const void *value, bool sparse);
/* Reads into a zeroed `value`, as job_from_json does. No output, binary data or plain long. */
int shape_from_json(const Shape *shape, const json_t *json, void *value, Arena *arena,
                    Error *error);
