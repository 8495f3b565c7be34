/* The JSON forms of a job, a result and an audit record. */
#include <math.h>
#include <string.h>

#include "common/base/json_exact.h"
#include "common/base/text.h"
#include "common/model/audit.h"
#include "common/model/shape.h"

static json_t *text_to_json(Bytes bytes) {
    if (utf8_is_valid(bytes))
        return json_stringn_nocheck(bytes.data ? bytes.data : "", bytes.size);
    AUTO(buffer_clear) Buffer text = {0};
    utf8_append_lossy(&text, bytes);
    return json_stringn_nocheck(text.data, text.size);
}

static json_t *base64_to_json(Bytes bytes) {
    AUTO(buffer_clear) Buffer text = {0};
    base64_append(&text, bytes);
    return json_stringn_nocheck(text.data, text.size);
}

static json_t *content_to_json(const Content *content) {
    if (content->blob)
        return json_pack("{ss}", "blob", content->blob);
    if (utf8_is_valid(content->bytes))
        return text_to_json(content->bytes);
    return json_pack("{so}", "base64", base64_to_json(content->bytes));
}

/* In JSON a file's content is beside its flags, and a plain text file is just its text. */
static json_t *file_to_json(const JobFile *file) {
    json_t *json = content_to_json(&file->content);
    if (json_is_string(json) && (file->executable || file->writable))
        json = json_pack("{so}", "text", json);
    if (file->executable)
        json_object_set_new(json, "executable", json_true());
    if (file->writable)
        json_object_set_new(json, "writable", json_true());
    return json;
}

static json_t *list_to_json(const Shape *shape, const AnyList *list, bool sparse) {
    json_t *json = shape->kind == KIND_MAP ? json_object() : json_array();
    for (size_t i = 0; i < list->count; i++) {
        const void *item = shape_item(shape, list, i);
        if (shape->kind == KIND_ARRAY)
            json_array_append_new(json, shape_to_json(shape->inner, item, sparse));
        else
            json_object_set_new(json, *shape_key(shape, list, i),
                                shape->inner == &job_file_shape
                                    ? file_to_json(item)
                                    : shape_to_json(shape->inner, item, sparse));
    }
    return json;
}

/* What is not JSON has been refused, and is shown as the text that it is. */
static void set_json_content(json_t *record, const char *name, const Content *content) {
    AUTO(free) char *key = xasprintf("%s%s", name, content->blob ? "_blob" : "");
    json_t *value = content->blob ? json_string(content->blob)
                    : text_has_few_json_parts(content->bytes)
                        ? json_exact_load(content->bytes, 0, NULL)
                        : NULL;
    json_object_set_new(record, key, value ? value : text_to_json(content->bytes));
}

static json_t *record_to_json(const Shape *shape, const char *record, bool sparse) {
    json_t *json = json_object();
    for (const Field *field = shape->fields; field->name; field++) {
        const void *value = record + field->offset;
        Kind kind = field->shape->kind;
        bool empty = shape_is_default(field->shape, value);
        if (empty && sparse)
            continue;
        if (field->shape == &json_content_shape) {
            set_json_content(json, field->name, value);
            continue;
        }
        json_object_set_new_nocheck(json, field_json_name(field),
                                    empty && kind == KIND_RECORD
                                        ? json_null()
                                        : shape_to_json(field->shape, value, sparse));
        if (kind == KIND_OUTPUT && !utf8_is_valid(*(const Bytes *)value)) {
            AUTO(free) char *name = xasprintf("%s_base64", field->name);
            json_object_set_new(json, name, base64_to_json(*(const Bytes *)value));
        }
    }
    return json;
}

static json_t *maybe_long_to_json(Kind kind, int64_t value) {
    if (kind == KIND_DURATION)
        return json_string(duration_text(value).text);
    return kind == KIND_TIME ? json_string(time_text(value).text) : json_integer(value);
}

json_t *shape_to_json(const Shape *shape, const void *value, bool sparse) {
    const Bytes *bytes = value;
    const MaybeLong *whole = value;
    const MaybeDouble *number = value;
    const char *const *pointer = value;
    switch (shape->kind) {
    case KIND_BOOL:
        return json_boolean(*(const bool *)value);
    case KIND_LONG:
        return json_integer(*(const int64_t *)value);
    case KIND_MAYBE_LONG:
    case KIND_DURATION:
    case KIND_SIZE:
    case KIND_TIME:
        return whole->set ? maybe_long_to_json(shape->kind, whole->value) : json_null();
    case KIND_MAYBE_DOUBLE:
        return number->set && isfinite(number->value) ? json_real(number->value) : json_null();
    case KIND_ENUM:
        return json_string_nocheck(shape->symbols[*(const int *)value]);
    case KIND_TEXT:
        return *pointer ? text_to_json(bytes_of(*pointer)) : json_null();
    case KIND_SOURCE:
    case KIND_OUTPUT:
        return text_to_json(*bytes);
    case KIND_BINARY:
        return bytes->data ? base64_to_json(*bytes) : json_null();
    case KIND_CONTENT:
        return content_to_json(value);
    case KIND_RECORD:
        return record_to_json(shape, value, sparse);
    case KIND_POINTER:
        if (*pointer && shape->inner == &job_shape)
            return job_to_json((const Job *)*pointer);
        return *pointer ? record_to_json(shape->inner, *pointer, sparse) : json_null();
    case KIND_ARRAY:
    case KIND_MAP:
        return list_to_json(shape, value, sparse);
    }
    abort();
}

json_t *job_to_json(const Job *job) {
    json_t *json = shape_to_json(&job_shape, job, true);
    if (job->compare == COMPARE_FLOAT && json_is_number(json_object_get(json, "tolerance"))) {
        json_object_set_new(json, "compare", json_pack("{sf}", "float", job->tolerance.value));
        json_object_del(json, "tolerance");
        if (json_object_del(json, "loose_integers") == 0)
            json_object_set_new(json_object_get(json, "compare"), "exact_integers", json_false());
        if (json_object_del(json, "ignore_case") == 0)
            json_object_set_new(json_object_get(json, "compare"), "ignore_case", json_true());
    }
    if (json_object_del(json, "cold") == 0)
        json_object_set_new(json, "warm", json_false());
    if (job->lockfile.text && job->lockfile.kind == LOCKFILE_PIP)
        json_object_set_new(json_object_get(json, "lockfile"), "kind", json_string("pip"));
    return json;
}

json_t *limits_to_json(const Limits *limits) {
    return shape_to_json(&limits_shape, limits, true);
}

json_t *result_to_json(const Result *result) {
    return shape_to_json(&result_shape, result, false);
}

json_t *audit_to_json(const Audit *audit) {
    return shape_to_json(&audit_shape, audit, false);
}
