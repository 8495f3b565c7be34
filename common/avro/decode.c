/*
 * Avro to the model. avro-c reads the bytes with the writer's schema; its resolver is not used,
 * because it fills in no defaults and matches enum symbols by position.
 */
#include <string.h>

#include "common/avro/codec.h"
#include "common/avro/guard.h"
#include "common/base/text.h"
#include "common/model/shape.h"

/* A value as avro-c holds it, with its type in the writer's schema. */
typedef struct Datum {
    avro_value_t value;
    const Type *type;
} Datum;

/* After a refusal decoding goes on, to find the names that the rejection must carry. */
typedef struct Decoder {
    bool strict; /* What we do not know is refused, not passed over. */
    bool refused;
    const char *field;
    Error *error;
} Decoder;

static void get(Decoder *decoder, Datum from, const Shape *shape, void *value, Arena *arena);

static void refuse(Decoder *decoder, const char *cause) {
    if (!decoder->refused)
        error_set(decoder->error, 0, "%s: %s", decoder->field, cause);
    decoder->refused = true;
}

static Datum datum_branch(Datum datum) {
    if (datum.type->kind != AVRO_UNION)
        return datum;
    int index = 0;
    Datum branch;
    avro_value_get_discriminant(&datum.value, &index);
    if (avro_value_get_current_branch(&datum.value, &branch.value) != 0)
        abort();
    branch.type = &datum.type->parts.items[index];
    return branch;
}

/* A field, or an item. `key` may be NULL. */
static Datum datum_part(Datum datum, size_t index, const char **key) {
    Datum part = {.type = &datum.type->parts.items[datum.type->kind == AVRO_RECORD ? index : 0]};
    if (avro_value_get_by_index(&datum.value, index, &part.value, key) != 0 || !part.value.iface)
        abort();
    return datum_branch(part);
}

static size_t datum_count(Datum datum) {
    size_t count = 0;
    avro_value_get_size(&datum.value, &count);
    return count;
}

static bool datum_long(Datum datum, int64_t *value) {
    int32_t small = 0;
    if (datum.type->kind != AVRO_INT32)
        return datum.type->kind == AVRO_INT64 && avro_value_get_long(&datum.value, value) == 0;
    avro_value_get_int(&datum.value, &small);
    *value = small;
    return true;
}

static bool datum_double(Datum datum, double *value) {
    int64_t whole = 0;
    float single = 0;
    if (datum_long(datum, &whole))
        *value = (double)whole;
    else if (datum.type->kind == AVRO_FLOAT && avro_value_get_float(&datum.value, &single) == 0)
        *value = single;
    else
        return datum.type->kind == AVRO_DOUBLE && avro_value_get_double(&datum.value, value) == 0;
    return true;
}

static bool datum_bool(Datum datum, bool *value) {
    int flag = 0;
    if (datum.type->kind != AVRO_BOOLEAN)
        return false;
    avro_value_get_boolean(&datum.value, &flag);
    *value = flag;
    return true;
}

/* A string, bytes or an enum's symbol. Absent for any other type. */
static Bytes datum_bytes(Datum datum) {
    const void *data = NULL;
    const char *text = NULL;
    size_t size = 0;
    int32_t index = 0;
    switch (datum.type->kind) {
    case AVRO_STRING:
        avro_value_get_string(&datum.value, &text, &size);
        return (Bytes){text, size - 1};
    case AVRO_BYTES:
        avro_value_get_bytes(&datum.value, &data, &size);
        return (Bytes){data ? data : "", size};
    case AVRO_ENUM:
        avro_value_get_int(&datum.value, &index);
        return bytes_of(datum.type->symbols.items[index]);
    default:
        return (Bytes){0};
    }
}

/* Whether a field that we do not know was left as its writer's schema has it by default. */
static bool datum_is_default(Datum datum, const json_t *fallback) {
    bool flag;
    double number;
    if (datum.type->kind == AVRO_NULL)
        return !fallback || json_is_null(fallback);
    if (datum_bool(datum, &flag))
        return json_is_boolean(fallback) && flag == json_is_true(fallback);
    if (datum_double(datum, &number))
        return json_is_number(fallback) && number == json_number_value(fallback);
    if (datum_bytes(datum).data)
        return json_is_string(fallback) &&
               bytes_equal(datum_bytes(datum),
                           (Bytes){json_string_value(fallback), json_string_length(fallback)});
    if (datum.type->kind == AVRO_FIXED)
        return false;

    avro_type_t kind = datum.type->kind;
    size_t count = datum_count(datum);
    if (kind == AVRO_ARRAY ? !json_is_array(fallback) || json_array_size(fallback) != count
                           : !json_is_object(fallback) ||
                                 (kind == AVRO_MAP && json_object_size(fallback) != count))
        return false;
    for (size_t i = 0; i < count; i++) {
        const char *key = NULL;
        Datum part = datum_part(datum, i, &key);
        const Type *field = kind == AVRO_RECORD ? &datum.type->parts.items[i] : NULL;
        const json_t *expected = kind == AVRO_ARRAY
                                     ? json_array_get(fallback, i)
                                     : json_object_get(fallback, field ? field->field_name : key);
        if (!datum_is_default(part, expected || !field ? expected : field->field_default))
            return false;
    }
    return true;
}

static bool get_text(Decoder *decoder, Datum from, const char **text, Arena *arena) {
    Bytes bytes = arena_bytes(arena, datum_bytes(from));
    if (bytes.data && (strlen(bytes.data) != bytes.size || !utf8_is_valid(bytes)))
        refuse(decoder, "must be UTF-8 with no NUL character");
    else
        *text = bytes.data;
    return bytes.data;
}

static bool get_symbol(Decoder *decoder, Datum from, const Shape *shape, int *value, Arena *arena) {
    const char *symbol = NULL;
    if (!get_text(decoder, from, &symbol, arena) || !symbol)
        return false;
    int index = shape_symbol(shape, symbol);
    if (index < 0 && decoder->strict)
        refuse(decoder, arena_printf(arena, "this worker does not know \"%.80s\"", symbol));
    *value = index < 0 ? 0 : index;
    return true;
}

static const Field *field_find(const Shape *record, const Field *likely, const char *name) {
    if (likely->name && strcmp(likely->name, name) == 0)
        return likely;
    for (const Field *field = record->fields; field->name; field++)
        if (strcmp(field->name, name) == 0)
            return field;
    return NULL;
}

static bool get_record(Decoder *decoder, Datum from, const Shape *shape, char *record,
                       Arena *arena) {
    if (from.type->kind != AVRO_RECORD)
        return false;
    const Field *next = shape->fields;
    for (size_t i = 0; i < from.type->parts.count; i++) {
        const Type *written = &from.type->parts.items[i];
        const Field *field = field_find(shape, next, written->field_name);
        Datum part = datum_part(from, i, NULL);
        decoder->field = written->field_name;
        if (field) {
            get(decoder, part, field->shape, record + field->offset, arena);
            next = field + 1;
        } else if (decoder->strict && !datum_is_default(part, written->field_default)) {
            refuse(decoder, "this worker does not know the field; upgrade it, or leave it unset");
        }
    }
    return true;
}

static bool get_content(Decoder *decoder, Datum from, Content *content, Arena *arena) {
    static const Shape digest = {KIND_TEXT};
    static const Field fields[] = {{"blob", offsetof(Content, blob), &digest}, {0}};
    static const Shape blob = {KIND_RECORD, sizeof(Content), fields};
    content->bytes = arena_bytes(arena, datum_bytes(from));
    return content->bytes.data ||
           (get_record(decoder, from, &blob, (char *)content, arena) && content->blob);
}

static bool get_list(Decoder *decoder, Datum from, const Shape *shape, AnyList *list,
                     Arena *arena) {
    if (from.type->kind != (shape->kind == KIND_MAP ? AVRO_MAP : AVRO_ARRAY))
        return false;
    shape_make_items(shape, list, datum_count(from), arena);
    for (size_t i = 0; i < list->count; i++) {
        const char *key = NULL;
        Datum item = datum_part(from, i, &key);
        if (shape->kind == KIND_MAP)
            *shape_key(shape, list, i) = arena_text(arena, key);
        get(decoder, item, shape->inner, shape_item(shape, list, i), arena);
        if (shape->inner->kind == KIND_TEXT && !*(const char **)shape_item(shape, list, i)) {
            list->count = i;
            return false;
        }
    }
    return true;
}

static bool get_set(Decoder *decoder, Datum from, const Shape *shape, void *value, Arena *arena) {
    switch (shape->kind) {
    case KIND_BOOL:
        return datum_bool(from, value);
    case KIND_LONG:
        return datum_long(from, value);
    case KIND_MAYBE_LONG:
    case KIND_DURATION:
    case KIND_SIZE:
    case KIND_TIME:
        return ((MaybeLong *)value)->set = datum_long(from, &((MaybeLong *)value)->value);
    case KIND_MAYBE_DOUBLE:
        return ((MaybeDouble *)value)->set = datum_double(from, &((MaybeDouble *)value)->value);
    case KIND_ENUM:
        return get_symbol(decoder, from, shape, value, arena);
    case KIND_TEXT:
        return get_text(decoder, from, value, arena);
    case KIND_SOURCE:
    case KIND_OUTPUT:
    case KIND_BINARY:
        *(Bytes *)value = arena_bytes(arena, datum_bytes(from));
        return ((Bytes *)value)->data;
    case KIND_CONTENT:
        return get_content(decoder, from, value, arena);
    case KIND_POINTER:
        *(void **)value = shape_make_record(shape->inner, &arena);
        return get_record(decoder, from, shape->inner, *(void **)value, arena);
    case KIND_RECORD:
        return get_record(decoder, from, shape, value, arena);
    case KIND_ARRAY:
    case KIND_MAP:
        return get_list(decoder, from, shape, value, arena);
    }
    return false;
}

static void get(Decoder *decoder, Datum from, const Shape *shape, void *value, Arena *arena) {
    if (from.type->kind != AVRO_NULL && !get_set(decoder, from, shape, value, arena))
        refuse(decoder, "has the wrong type in the writer's schema");
}

/* -EBADMSG if the bytes are not a record of the writer's schema; -EINVAL if we refuse a field. */
static int decode(const Schema *writer, Bytes bytes, const Shape *shape, void *record,
                  Error *error) {
    size_t size = 0;
    if (writer->root.kind != AVRO_RECORD)
        return error_set(error, -EBADMSG, "the writer's schema is not a record");
    int code = guard_measure(writer, bytes, &size, error);
    if (code < 0)
        return code;
    if (size != bytes.size)
        return error_set(error, -EBADMSG, "malformed Avro: %zu bytes follow the record",
                         bytes.size - size);

    Datum root = {.type = &writer->root};
    avro_reader_t reader = avro_reader_memory(bytes.data, (int64_t)bytes.size);
    if (!reader || avro_generic_value_new(writer->generic, &root.value) != 0)
        abort();
    if (avro_value_read(reader, &root.value) == 0) {
        Decoder decoder = {.strict = shape == &job_shape, .error = error};
        get(&decoder, root, shape, record, record); /* The record starts with its arena. */
        code = decoder.refused ? -EINVAL : 0;
    } else {
        code = error_set(error, -EBADMSG, "avro-c could not read the record");
    }
    avro_value_decref(&root.value);
    avro_reader_free(reader);
    return code;
}

static Job *job_names(const Job *job) {
    AUTO(result_free) Result *echo = result_new(job);
    return job_copy(&(Job){.id = echo->id,
                           .batch = echo->batch,
                           .session = echo->session,
                           .labels = echo->labels,
                           .tenant = echo->tenant});
}

int job_decode(const Schema *writer, Bytes bytes, Job **job, Error *error) {
    *job = NULL;
    if (bytes.size > RECORD_MAX_BYTES)
        return job_check_size(bytes.size, error);
    AUTO(job_free) Job *decoded = job_new();
    int code = decode(writer, bytes, &job_shape, decoded, error);
    if (code == -EBADMSG)
        return code;
    if (code == 0)
        code = job_check_size(bytes.size, error);
    *job = code < 0 ? job_names(decoded) : TAKE(decoded);
    return code;
}

int result_decode(const Schema *writer, Bytes bytes, Result **result, Error *error) {
    AUTO(result_free) Result *decoded = result_new(NULL);
    int code = decode(writer, bytes, &result_shape, decoded, error);
    if (code == 0)
        *result = TAKE(decoded);
    return code;
}

int audit_decode(const Schema *writer, Bytes bytes, Audit **audit, Error *error) {
    AUTO(audit_free) Audit *decoded = xcalloc(1, sizeof *decoded);
    int code = decode(writer, bytes, &audit_shape, decoded, error);
    if (code == 0 && !decoded->result)
        code = error_set(error, -EINVAL, "result: is missing");
    if (code == 0)
        *audit = TAKE(decoded);
    return code;
}
