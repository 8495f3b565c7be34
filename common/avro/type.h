/*
 * A schema as a tree, with every reference to a named type written out. avro-c's own form has no
 * defaults and no bounds.
 */
#pragma once

#include <avro.h>
#include <jansson.h>

#include "common/base/memory.h"

typedef struct Type {
    avro_type_t kind;
    const char *name; /* The full name of a record, an enum or a fixed. */
    /* A record's fields, a union's branches, or the one type in an array or map. */
    LIST(struct Type) parts;
    Strings symbols;
    int64_t fixed_size;
    size_t inline_values;   /* For a union: how many types its branches expand to. */
    const char *field_name; /* For a field of a record, with its default if it has one. */
    const json_t *field_default;
} Type;

struct Schema {
    Arena arena;
    Bytes text;
    json_t *json;
    Type root;
    uint64_t fingerprint;
    avro_value_iface_t *generic; /* avro-c's class of values of this schema. */
};
