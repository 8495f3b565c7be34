#include "common/avro/schema.h"

#include <ctype.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#include "common/avro/type.h"
#include "common/base/text.h"

enum { MAX_DEPTH = 24, MAX_TYPES = 8192, MAX_SYMBOLS = 1024, MAX_NAME_BYTES = 255 };

#define FINGERPRINT_SEED UINT64_C(0xc15d213aa4d7a795)
#define bad_schema(parser, ...) error_set((parser)->error, -EBADMSG, __VA_ARGS__)

extern const char job_avsc[], result_avsc[], audit_avsc[];

static const char *const kind_names[] = {
    [AVRO_STRING] = "string",   [AVRO_BYTES] = "bytes", [AVRO_INT32] = "int",
    [AVRO_INT64] = "long",      [AVRO_FLOAT] = "float", [AVRO_DOUBLE] = "double",
    [AVRO_BOOLEAN] = "boolean", [AVRO_NULL] = "null",   [AVRO_RECORD] = "record",
    [AVRO_ENUM] = "enum",       [AVRO_FIXED] = "fixed", [AVRO_MAP] = "map",
    [AVRO_ARRAY] = "array",
};

typedef struct Definition {
    Type type;
    size_t weight; /* How many types it expands to. */
    size_t depth;  /* How deep they go. */
} Definition;

typedef struct SchemaParser {
    Arena *arena;
    LIST(Definition) definitions; /* Only finished ones, so a type cannot contain itself. */
    size_t weight;
    size_t deepest;
    Error *error;
} SchemaParser;

static int parse_type(SchemaParser *parser, const json_t *json, const char *space, size_t depth,
                      Type *type);

static int kind_named(const char *name) {
    for (size_t kind = 0; name && kind < COUNT_OF(kind_names); kind++)
        if (strcmp(kind_names[kind], name) == 0)
            return (int)kind;
    return -1;
}

static bool is_name(const char *name, bool dotted) {
    if (!name || !*name || strlen(name) > MAX_NAME_BYTES)
        return false;
    for (const char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && *c != '_' && !(dotted && *c == '.'))
            return false;
    return true;
}

static const char *full_name(SchemaParser *parser, const char *name, const char *space) {
    return strchr(name, '.') || !*space ? name : arena_printf(parser->arena, "%s.%s", space, name);
}

static const Definition *definition_find(const SchemaParser *parser, const char *name) {
    FOR_EACH (definition, parser->definitions)
        if (strcmp(definition->type.name, name) == 0)
            return definition;
    return NULL;
}

static int account(SchemaParser *parser, size_t weight, size_t depth) {
    parser->weight += weight;
    parser->deepest = depth > parser->deepest ? depth : parser->deepest;
    if (parser->weight > MAX_TYPES || depth > MAX_DEPTH)
        return bad_schema(parser, "it has over %d types, or is over %d deep", MAX_TYPES, MAX_DEPTH);
    return 0;
}

static int parse_reference(SchemaParser *parser, const char *name, const char *space, size_t depth,
                           Type *type) {
    const Definition *found =
        is_name(name, true) ? definition_find(parser, full_name(parser, name, space)) : NULL;
    found = found ? found : definition_find(parser, name);
    if (!found)
        return bad_schema(parser, "the type \"%.80s\" is unknown or contains itself", name);
    *type = found->type;
    return account(parser, found->weight, depth + found->depth);
}

static int parse_fields(SchemaParser *parser, const json_t *fields, size_t depth, Type *record) {
    if (!json_is_array(fields))
        return bad_schema(parser, "%s has no fields", record->name);
    const char *dot = strrchr(record->name, '.');
    const char *space =
        arena_printf(parser->arena, "%.*s", dot ? (int)(dot - record->name) : 0, record->name);
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const json_t *json = json_array_get(fields, i);
        const char *name = json_string_value(json_object_get(json, "name"));
        if (!is_name(name, false))
            return bad_schema(parser, "a field of %s has no valid name", record->name);
        FOR_EACH (earlier, record->parts)
            if (strcmp(earlier->field_name, name) == 0)
                return bad_schema(parser, "%s has two fields named %s", record->name, name);
        Type *field = LIST_ADD(parser->arena, &record->parts);
        int code = parse_type(parser, json_object_get(json, "type"), space, depth + 1, field);
        if (code < 0)
            return code;
        field->field_name = name;
        field->field_default = json_object_get(json, "default");
    }
    return 0;
}

static int parse_symbols(SchemaParser *parser, const json_t *symbols, size_t depth, Type *type) {
    if (json_array_size(symbols) == 0 || json_array_size(symbols) > MAX_SYMBOLS)
        return bad_schema(parser, "%s needs 1 to %d symbols", type->name, MAX_SYMBOLS);
    for (size_t i = 0; i < json_array_size(symbols); i++) {
        const char *symbol = json_string_value(json_array_get(symbols, i));
        if (!is_name(symbol, false))
            return bad_schema(parser, "%s has a symbol that is not a name", type->name);
        *LIST_ADD(parser->arena, &type->symbols) = symbol;
    }
    return account(parser, type->symbols.count, depth);
}

static int parse_named(SchemaParser *parser, const json_t *json, const char *space, size_t depth,
                       Type *type) {
    const char *name = json_string_value(json_object_get(json, "name"));
    const char *own_space = json_string_value(json_object_get(json, "namespace"));
    if (name)
        type->name = full_name(parser, name, own_space ? own_space : space);
    if (!is_name(type->name, true))
        return bad_schema(parser, "a %s has no valid name", kind_names[type->kind]);

    size_t weight_before = parser->weight, deepest_before = parser->deepest;
    parser->deepest = depth;
    int code = 0;
    if (type->kind == AVRO_RECORD)
        code = parse_fields(parser, json_object_get(json, "fields"), depth, type);
    else if (type->kind == AVRO_ENUM)
        code = parse_symbols(parser, json_object_get(json, "symbols"), depth, type);
    else if ((type->fixed_size = json_integer_value(json_object_get(json, "size"))) < 1 ||
             type->fixed_size > MAX_TYPES)
        code = bad_schema(parser, "%s has no usable size", type->name);
    else /* avro-c sets the room aside whether or not the record has the value. */
        code = account(parser, (size_t)type->fixed_size / 16, depth);
    if (code < 0)
        return code;
    if (definition_find(parser, type->name))
        return bad_schema(parser, "%s is defined twice", type->name);
    *LIST_ADD(parser->arena, &parser->definitions) =
        (Definition){*type, parser->weight - weight_before, parser->deepest - depth};
    return account(parser, 0, deepest_before);
}

static int parse_union(SchemaParser *parser, const json_t *json, const char *space, size_t depth,
                       Type *type) {
    type->kind = AVRO_UNION;
    size_t weight_before = parser->weight;
    for (size_t i = 0; i < json_array_size(json); i++) {
        Type *branch = LIST_ADD(parser->arena, &type->parts);
        int code = parse_type(parser, json_array_get(json, i), space, depth + 1, branch);
        if (code < 0)
            return code;
        if (branch->kind == AVRO_UNION)
            return bad_schema(parser, "a union is directly inside a union");
    }
    type->inline_values = parser->weight - weight_before;
    return type->parts.count ? 0 : bad_schema(parser, "a union is empty");
}

static int parse_type(SchemaParser *parser, const json_t *json, const char *space, size_t depth,
                      Type *type) {
    int code = account(parser, 1, depth);
    if (code < 0)
        return code;
    if (json_is_array(json))
        return parse_union(parser, json, space, depth, type);
    const char *name =
        json_string_value(json_is_object(json) ? json_object_get(json, "type") : json);
    if (!name)
        return bad_schema(parser, "a type is missing");
    int kind = kind_named(name);
    if (kind < 0)
        return parse_reference(parser, name, space, depth, type);

    type->kind = (avro_type_t)kind;
    if (kind == AVRO_ARRAY || kind == AVRO_MAP)
        return parse_type(parser, json_object_get(json, kind == AVRO_MAP ? "values" : "items"),
                          space, depth + 1, LIST_ADD(parser->arena, &type->parts));
    return kind >= AVRO_RECORD ? parse_named(parser, json, space, depth, type) : 0;
}

/* The specification's parsing canonical form. A named type is spelt out only the first time. */
static void canonical_append(Buffer *out, const Type *type, Arena *arena, Strings *seen) {
    if (type->name ? strings_contain(*seen, type->name) : type->kind < AVRO_RECORD) {
        buffer_printf(out, "\"%s\"", type->name ? type->name : kind_names[type->kind]);
        return;
    }
    const char *end = "]}";
    if (type->name) {
        *LIST_ADD(arena, seen) = type->name;
        buffer_printf(out, "{\"name\":\"%s\",\"type\":\"%s\",", type->name, kind_names[type->kind]);
    }
    if (type->kind == AVRO_RECORD || type->kind == AVRO_ENUM) {
        buffer_printf(out, "\"%s\":[", type->kind == AVRO_ENUM ? "symbols" : "fields");
    } else if (type->kind == AVRO_FIXED) {
        buffer_printf(out, "\"size\":%" PRId64, type->fixed_size);
        end = "}";
    } else if (type->kind == AVRO_UNION) {
        buffer_printf(out, "[");
        end = "]";
    } else {
        buffer_printf(out, "{\"type\":\"%s\",\"%s\":", kind_names[type->kind],
                      type->kind == AVRO_MAP ? "values" : "items");
        end = "}";
    }
    FOR_EACH (symbol, type->symbols)
        buffer_printf(out, "%s\"%s\"", symbol > type->symbols.items ? "," : "", *symbol);
    FOR_EACH (part, type->parts) {
        buffer_append(out, ",", part > type->parts.items);
        if (type->kind == AVRO_RECORD)
            buffer_printf(out, "{\"name\":\"%s\",\"type\":", part->field_name);
        canonical_append(out, part, arena, seen);
        buffer_append(out, "}", type->kind == AVRO_RECORD);
    }
    buffer_append(out, end, strlen(end));
}

static uint64_t fingerprint_of(const Type *root) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(buffer_clear) Buffer canonical = {0};
    canonical_append(&canonical, root, &arena, &(Strings){0});
    uint64_t crc = FINGERPRINT_SEED;
    for (size_t i = 0; i < canonical.size; i++) {
        crc ^= (unsigned char)canonical.data[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? FINGERPRINT_SEED : 0);
    }
    return crc;
}

/*
 * avro-c gets the checked tree, never the text. Values are reached by position, so parts are
 * named by it, and an enum is the int that it is on the wire.
 */
static avro_schema_t layout_of(const Type *type) {
    static avro_schema_t (*const plain[])(void) = {
        avro_schema_string, avro_schema_bytes,  avro_schema_int,     avro_schema_long,
        avro_schema_float,  avro_schema_double, avro_schema_boolean, avro_schema_null,
    };
    if (type->kind < AVRO_RECORD)
        return plain[type->kind]();
    if (type->kind == AVRO_ENUM)
        return avro_schema_int();
    if (type->kind == AVRO_FIXED)
        return avro_schema_fixed("fixed_bytes", type->fixed_size);
    avro_schema_t layout = type->kind == AVRO_RECORD  ? avro_schema_record("fields", NULL)
                           : type->kind == AVRO_UNION ? avro_schema_union()
                                                      : NULL;
    for (size_t i = 0; i < type->parts.count; i++) {
        avro_schema_t part = layout_of(&type->parts.items[i]);
        char name[32];
        snprintf(name, sizeof name, "f%zu", i);
        if (type->kind == AVRO_RECORD)
            avro_schema_record_field_append(layout, name, part);
        else if (type->kind == AVRO_UNION)
            avro_schema_union_append(layout, part);
        else
            layout = type->kind == AVRO_MAP ? avro_schema_map(part) : avro_schema_array(part);
        avro_schema_decref(part);
    }
    return layout;
}

static int schema_build(Schema *schema, Bytes text, Error *error) {
    if (text.size > SCHEMA_MAX_BYTES)
        return error_set(error, -EBADMSG, "it is larger than %d bytes", SCHEMA_MAX_BYTES);
    json_error_t fault;
    schema->json = json_loadb(text.data, text.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &fault);
    if (!schema->json)
        return error_set(error, -EBADMSG, "line %d: %s", fault.line, fault.text);
    SchemaParser parser = {.arena = &schema->arena, .error = error};
    int code = parse_type(&parser, schema->json, "", 0, &schema->root);
    if (code < 0)
        return code;
    schema->text = arena_bytes(&schema->arena, text);
    schema->fingerprint = fingerprint_of(&schema->root);
    avro_schema_t layout = layout_of(&schema->root);
    schema->generic = avro_generic_class_from_schema(layout);
    avro_schema_decref(layout);
    return schema->generic ? 0 : error_set(error, -EBADMSG, "avro-c cannot use it");
}

int schema_parse(Bytes json, Schema **schema, Error *error) {
    AUTO(schema_free) Schema *parsed = xcalloc(1, sizeof *parsed);
    int code = schema_build(parsed, json, error);
    if (code < 0)
        return error_wrap(error, code, "unusable Avro schema");
    *schema = TAKE(parsed);
    return 0;
}

void schema_free(Schema *schema) {
    if (!schema)
        return;
    if (schema->generic)
        avro_value_iface_decref(schema->generic);
    json_decref(schema->json);
    arena_clear(&schema->arena);
    free(schema);
}

static const Schema *own_schema(Schema **slot, const char *text) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!*slot && schema_parse(bytes_of(text), slot, NULL) < 0)
        abort();
    pthread_mutex_unlock(&lock);
    return *slot;
}

const Schema *schema_of_job(void) {
    static Schema *schema;
    return own_schema(&schema, job_avsc);
}

const Schema *schema_of_result(void) {
    static Schema *schema;
    return own_schema(&schema, result_avsc);
}

const Schema *schema_of_audit(void) {
    static Schema *schema;
    return own_schema(&schema, audit_avsc);
}

Bytes schema_text(const Schema *schema) {
    return schema->text;
}

uint64_t schema_fingerprint(const Schema *schema) {
    return schema->fingerprint;
}
