/* The model to Avro. Our schemas and the shape tables have the same fields in the same order. */
#include <assert.h>

#include "common/avro/codec.h"
#include "common/avro/type.h"
#include "common/base/text.h"
#include "common/model/shape.h"

/* The branches of a Content union. */
enum { BRANCH_NULL, BRANCH_STRING, BRANCH_BYTES, BRANCH_BLOB };

static void put(avro_value_t *to, const Type *type, const Shape *shape, const void *value);

/* avro-c fails here only without memory, or if a table disagrees with its schema. */
static void must(int code) {
    assert(code == 0);
}

/* Borrows the bytes. avro-c counts a string's NUL in its size, but never reads it. */
static void put_bytes(avro_value_t *to, const Type *type, Bytes bytes) {
    bool string = type->kind == AVRO_STRING;
    if (string && !utf8_is_valid(bytes)) {
        AUTO(buffer_clear) Buffer text = {0};
        utf8_append_lossy(&text, bytes);
        must(avro_value_set_string_len(to, text.data, text.size + 1));
        return;
    }
    avro_wrapped_buffer_t view;
    must(avro_wrapped_buffer_new(&view, bytes.data ? bytes.data : "", bytes.size + string));
    must(string ? avro_value_give_string_len(to, &view) : avro_value_give_bytes(to, &view));
}

static void put_content(avro_value_t *to, const Type *type, const Content *content) {
    int index = content->blob                   ? BRANCH_BLOB
                : !content->bytes.data          ? BRANCH_NULL
                : utf8_is_valid(content->bytes) ? BRANCH_STRING
                                                : BRANCH_BYTES;
    avro_value_t branch, digest;
    must(avro_value_set_branch(to, index, &branch));
    if (index == BRANCH_BLOB) {
        must(avro_value_get_by_index(&branch, 0, &digest, NULL));
        put_bytes(&digest, &type->parts.items[BRANCH_STRING], bytes_of(content->blob));
    } else if (index != BRANCH_NULL) {
        put_bytes(&branch, &type->parts.items[index], content->bytes);
    }
}

static void put_record(avro_value_t *to, const Type *type, const Shape *shape, const char *record) {
    for (size_t i = 0; i < type->parts.count; i++) {
        avro_value_t field;
        must(avro_value_get_by_index(to, i, &field, NULL));
        put(&field, &type->parts.items[i], shape->fields[i].shape,
            record + shape->fields[i].offset);
    }
}

static void put_list(avro_value_t *to, const Type *type, const Shape *shape, const AnyList *list) {
    for (size_t i = 0; i < list->count; i++) {
        avro_value_t item;
        must(shape->kind == KIND_MAP
                 ? avro_value_add(to, *shape_key(shape, list, i), &item, NULL, NULL)
                 : avro_value_append(to, &item, NULL));
        put(&item, type->parts.items, shape->inner, shape_item(shape, list, i));
    }
}

static void put(avro_value_t *to, const Type *type, const Shape *shape, const void *value) {
    if (type->kind == AVRO_UNION && shape->kind != KIND_CONTENT) {
        bool set = !shape_is_default(shape, value);
        avro_value_t branch;
        must(avro_value_set_branch(to, set, &branch));
        if (set)
            put(&branch, &type->parts.items[1], shape, value);
        return;
    }
    switch (shape->kind) {
    case KIND_BOOL:
        must(avro_value_set_boolean(to, *(const bool *)value));
        break;
    case KIND_LONG:
        must(avro_value_set_long(to, *(const int64_t *)value));
        break;
    case KIND_MAYBE_LONG:
    case KIND_DURATION:
    case KIND_SIZE:
    case KIND_TIME:
        must(avro_value_set_long(to, ((const MaybeLong *)value)->value));
        break;
    case KIND_MAYBE_DOUBLE:
        must(avro_value_set_double(to, ((const MaybeDouble *)value)->value));
        break;
    case KIND_ENUM:
        must(avro_value_set_int(to, *(const int *)value));
        break;
    case KIND_TEXT:
        put_bytes(to, type, bytes_of(*(const char *const *)value));
        break;
    case KIND_SOURCE:
    case KIND_OUTPUT:
    case KIND_BINARY:
        put_bytes(to, type, *(const Bytes *)value);
        break;
    case KIND_CONTENT:
        put_content(to, type, value);
        break;
    case KIND_RECORD:
        put_record(to, type, shape, value);
        break;
    case KIND_POINTER:
        put_record(to, type, shape->inner, *(const char *const *)value);
        break;
    case KIND_ARRAY:
    case KIND_MAP:
        put_list(to, type, shape, value);
        break;
    }
}

static void encode(const Schema *schema, const Shape *shape, const void *record, Buffer *out) {
    avro_value_t value;
    size_t size;
    must(avro_generic_value_new(schema->generic, &value));
    put(&value, &schema->root, shape, record);
    must(avro_value_sizeof(&value, &size));
    avro_writer_t writer = avro_writer_memory(buffer_reserve(out, size), (int64_t)size);
    must(writer ? avro_value_write(writer, &value) : ENOMEM);
    out->size += size;
    avro_writer_free(writer);
    avro_value_decref(&value);
}

void job_encode(const Job *job, Buffer *out) {
    encode(schema_of_job(), &job_shape, job, out);
}

void result_encode(const Result *result, Buffer *out) {
    encode(schema_of_result(), &result_shape, result, out);
}

void audit_encode(const Audit *audit, Buffer *out) {
    encode(schema_of_audit(), &audit_shape, audit, out);
}

int job_check_size(size_t size, Error *error) {
    if (size <= JOB_MAX_BYTES)
        return 0;
    return error_set(error, -EMSGSIZE,
                     "the job is %zu bytes, and the limit is 8 MiB (%zu bytes); put large data "
                     "in a blob",
                     size, (size_t)JOB_MAX_BYTES);
}
