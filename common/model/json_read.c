/*
 * A job from JSON. What can only mean one thing is forgiven: a number for text, a lone string for
 * a list of names, any letter case in a symbol. Each error starts with the path of its field.
 */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "common/base/json_exact.h"
#include "common/base/text.h"
#include "common/model/job.h"
#include "common/model/shape.h"

typedef struct JobReader {
    Job *job; /* What is being read, or else an empty one. */
    Arena *arena;
    Buffer path;
    Error *error;
} JobReader;

static int read_value(JobReader *reader, const Shape *shape, const json_t *json, void *value);

static int wrong_type(JobReader *reader, const json_t *json, const char *expected) {
    static const char *const names[] = {"an object", "a list", "text",  "a number",
                                        "a number",  "true",   "false", "null"};
    return error_set(reader->error, -EINVAL, "expected %s, not %s", expected,
                     names[json_typeof(json)]);
}

static Bytes string_bytes(const json_t *json) {
    const char *digits = json_exact_number(json);
    return digits ? bytes_of(digits) : (Bytes){json_string_value(json), json_string_length(json)};
}

/* A string, or a number in the fewest digits that read back the same. NULL for any other. */
static const char *scalar_text(const json_t *json, UnitText *scratch) {
    if (json_is_integer(json))
        snprintf(scratch->text, sizeof scratch->text, "%" JSON_INTEGER_FORMAT,
                 json_integer_value(json));
    else if (json_is_real(json))
        text_of_real(scratch->text, sizeof scratch->text, json_real_value(json));
    else
        return string_bytes(json).data;
    return scratch->text;
}

static int read_scalar(JobReader *reader, Kind kind, const json_t *json, void *value) {
    UnitText scratch;
    const char *text = kind == KIND_TIME ? string_bytes(json).data : scalar_text(json, &scratch);
    if (!text)
        return wrong_type(reader, json,
                          kind == KIND_TEXT   ? "text"
                          : kind == KIND_TIME ? "an RFC 3339 time"
                                              : "a number");
    if (json_is_string(json) && strlen(text) != string_bytes(json).size)
        return error_set(reader->error, -EINVAL, "cannot hold a NUL character");
    if (kind == KIND_TEXT) {
        *(const char **)value = arena_text(reader->arena, text);
        return 0;
    }
    if (kind == KIND_MAYBE_DOUBLE) {
        ((MaybeDouble *)value)->set = true;
        return number_parse(text, &((MaybeDouble *)value)->value, reader->error);
    }
    ((MaybeLong *)value)->set = true;
    return (kind == KIND_DURATION ? duration_parse
            : kind == KIND_SIZE   ? size_parse
            : kind == KIND_TIME   ? time_parse
                                : integer_parse)(text, &((MaybeLong *)value)->value, reader->error);
}

static int read_symbol(JobReader *reader, const Shape *shape, const json_t *json, int *value) {
    if (!json_is_string(json))
        return wrong_type(reader, json, "text");
    AUTO(buffer_clear) Buffer known = {0};
    for (int i = 0; shape->symbols[i]; i++) {
        if (strcasecmp(shape->symbols[i], json_string_value(json)) == 0) {
            *value = i;
            return 0;
        }
        buffer_printf(&known, "%s%s", i ? ", " : "", shape->symbols[i]);
    }
    return error_set(reader->error, -EINVAL, "\"%.60s\" is not one of %s", string_bytes(json).data,
                     known.data);
}

/* Takes the last step off the path, unless reading there failed. */
static int path_leave(JobReader *reader, size_t size, int code) {
    if (code == 0) {
        reader->path.size = size;
        reader->path.data[size] = '\0';
    }
    return code;
}

typedef int MemberReader(JobReader *reader, const Shape *shape, const char *key, const json_t *json,
                         void *value);

static int read_members(JobReader *reader, const Shape *shape, const json_t *json, void *value,
                        MemberReader *read_member) {
    if (!json_is_object(json))
        return wrong_type(reader, json, "an object");
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)json, key, member) {
        size_t mark = reader->path.size;
        buffer_printf(&reader->path, "%s%.200s", mark ? "." : "", key);
        if (path_leave(reader, mark, read_member(reader, shape, key, member, value)) < 0)
            return -EINVAL;
    }
    return 0;
}

static int unknown_field(JobReader *reader, const Nearest *nearest) {
    if (nearest->best)
        return error_set(reader->error, -EINVAL, "unknown field; did you mean \"%s\"?",
                         nearest->best);
    return error_set(reader->error, -EINVAL, "unknown field");
}

/* `value` is a JobFile, which has flags too, or else a Content. */
static int read_content_key(JobReader *reader, const Shape *shape, const char *key,
                            const json_t *json, void *value) {
    bool is_file = shape == &job_file_shape;
    JobFile *file = value;
    Content *content = is_file ? &file->content : value;
    static const char *const keys[] = {"text", "base64", "blob", "executable", "writable"};
    static const Shape flag = {KIND_BOOL};
    Nearest nearest = {.typed = key};
    for (size_t i = 0; i < (is_file ? COUNT_OF(keys) : 3); i++)
        nearest_offer(&nearest, keys[i]);
    if (!text_equal(nearest.best, key))
        return unknown_field(reader, &nearest);
    if (json_is_null(json))
        return 0;
    if (is_file && (text_equal(key, "executable") || text_equal(key, "writable")))
        return read_value(reader, &flag, json, *key == 'e' ? &file->executable : &file->writable);
    if (content_is_set(*content))
        return error_set(reader->error, -EINVAL, "give only one of text, base64 and blob");
    if (!json_is_string(json))
        return wrong_type(reader, json, "text");
    if (text_equal(key, "blob"))
        return read_scalar(reader, KIND_TEXT, json, &content->blob);

    AUTO(buffer_clear) Buffer decoded = {0};
    bool encoded = text_equal(key, "base64");
    if (encoded && base64_decode(&decoded, string_bytes(json)) < 0)
        return error_set(reader->error, -EINVAL, "this is not base64");
    content->bytes =
        arena_bytes(reader->arena, encoded ? buffer_bytes(&decoded) : string_bytes(json));
    return 0;
}

static int read_content(JobReader *reader, const Shape *shape, const json_t *json, void *value) {
    Content *content = shape == &job_file_shape ? &((JobFile *)value)->content : value;
    /* A real is refused: 1.0 and 1 are the same JSON number, but not the same output. */
    UnitText scratch;
    if (json_is_string(json) || json_is_integer(json)) {
        content->bytes = arena_bytes(reader->arena, json_is_string(json)
                                                        ? string_bytes(json)
                                                        : bytes_of(scalar_text(json, &scratch)));
        return 0;
    }
    if (!json_is_object(json))
        return wrong_type(reader, json, "text, or an object with text, base64 or blob");
    if (read_members(reader, shape, json, value, read_content_key) < 0)
        return -EINVAL;
    if (!content_is_set(*content))
        return error_set(reader->error, -EINVAL, "needs one of text, base64 and blob");
    return 0;
}

static int read_compare_key(JobReader *reader, UNUSED const Shape *shape, const char *key,
                            const json_t *json, void *value) {
    Job *job = value;
    if (text_equal(key, "float")) {
        job->compare = COMPARE_FLOAT;
        return read_scalar(reader, KIND_MAYBE_DOUBLE, json, &job->tolerance);
    }
    if (text_equal(key, "exact_integers"))
        job->loose_integers = json_is_false(json);
    else if (text_equal(key, "ignore_case"))
        job->ignore_case = json_is_true(json);
    else
        return error_set(reader->error, -EINVAL,
                         "expected \"exact\", \"tokens\", \"lines\" or {\"float\": TOLERANCE}, "
                         "where the object may also have ignore_case and exact_integers");
    return json_is_boolean(json) ? 0 : wrong_type(reader, json, "true or false");
}

static int read_json_content(JobReader *reader, bool is_blob, const json_t *json,
                             Content *content) {
    if (content_is_set(*content))
        return error_set(reader->error, -EINVAL, "give a value or its blob, not both");
    if (is_blob)
        return json_is_null(json) ? 0 : read_scalar(reader, KIND_TEXT, json, &content->blob);
    AUTO(buffer_clear) Buffer text = {0};
    text_append_json(&text, json, JSON_ENCODE_ANY | JSON_COMPACT);
    content->bytes = arena_bytes(reader->arena, buffer_bytes(&text));
    return 0;
}

static int read_field(JobReader *reader, const Shape *shape, const char *key, const json_t *json,
                      void *record) {
    Job *job = reader->job;
    for (const Field *field = shape->fields; field->name; field++) {
        const char *name = field_json_name(field);
        void *value = (char *)record + field->offset;
        bool is_blob = text_starts_with(key, name) && text_equal(key + strlen(name), "_blob");
        /* `expected` may well be null, but a null `call` is no call. */
        if (field->shape == &json_content_shape && (is_blob || text_equal(key, name)))
            return json_is_null(json) && text_equal(key, "call")
                       ? 0
                       : read_json_content(reader, is_blob, json, value);
        if (!text_equal(key, name))
            continue;
        /* On the wire, false is what every job has that does not say. */
        if (value == &job->warm && json_is_false(json))
            job->cold = true;
        if (value == &job->compare && json_is_object(json))
            return read_members(reader, NULL, json, job, read_compare_key);
        /* A data row that has lost its tests would pass for a program that passed them. */
        if (value == &job->cases && json_is_array(json) && json_array_size(json) == 0)
            return error_set(reader->error, -EINVAL,
                             "is empty, so nothing would be checked; leave it out to run the "
                             "program once");
        /* Each of these is a list of names, so one name cannot be misread. */
        if (json_is_string(json) &&
            (value == &job->secrets || value == &job->allow_hosts || value == &job->collect))
            return read_scalar(reader, KIND_TEXT, json, LIST_ADD(&job->arena, (Strings *)value));
        return json_is_null(json) ? 0 : read_value(reader, field->shape, json, value);
    }
    Nearest nearest = {.typed = key};
    for (const Field *field = shape->fields; field->name; field++)
        nearest_offer(&nearest, field_json_name(field));
    for (const Field *limit = limits_shape.fields; shape == &job_shape && limit->name; limit++)
        if (strcmp(field_json_name(limit), key) == 0)
            return error_set(reader->error, -EINVAL, "unknown field; did you mean \"limits.%s\"?",
                             key);
    return unknown_field(reader, &nearest);
}

static int read_array(JobReader *reader, const Shape *shape, const json_t *json, AnyList *list) {
    if (!json_is_array(json))
        return wrong_type(reader, json, "a list");
    shape_make_items(shape, list, json_array_size(json), reader->arena);
    for (size_t i = 0; i < list->count; i++) {
        size_t mark = reader->path.size;
        buffer_printf(&reader->path, "[%zu]", i);
        int code =
            read_value(reader, shape->inner, json_array_get(json, i), shape_item(shape, list, i));
        if (path_leave(reader, mark, code) < 0)
            return code;
    }
    return 0;
}

static int read_map_entry(JobReader *reader, const Shape *shape, const char *key,
                          const json_t *json, void *value) {
    AnyList *list = value;
    if (json_is_null(json))
        return 0;
    *shape_key(shape, list, list->count) = arena_text(reader->arena, key);
    void *item = shape_item(shape, list, list->count++);
    if (!json_is_boolean(json) || shape->inner->kind != KIND_TEXT)
        return read_value(reader, shape->inner, json, item);
    *(const char **)item = json_is_true(json) ? "true" : "false";
    return 0;
}

static int read_value(JobReader *reader, const Shape *shape, const json_t *json, void *value) {
    const char *number = json_exact_number(json);
    if (number && (strpbrk(number, "NI") || shape->kind == KIND_SOURCE))
        return error_set(reader->error, -EINVAL, "cannot be %.20s", number);
    switch (shape->kind) {
    case KIND_BOOL:
        *(bool *)value = json_is_true(json);
        return json_is_boolean(json) ? 0 : wrong_type(reader, json, "true or false");
    case KIND_ENUM:
        return read_symbol(reader, shape, json, value);
    case KIND_SOURCE:
        *(Bytes *)value = arena_bytes(reader->arena, string_bytes(json));
        return json_is_string(json) ? 0 : wrong_type(reader, json, "text");
    case KIND_CONTENT:
        return read_content(reader, shape, json, value);
    case KIND_RECORD:
        return shape == &job_file_shape ? read_content(reader, shape, json, value)
                                        : read_members(reader, shape, json, value, read_field);
    case KIND_POINTER: /* true and {} both ask for the defaults. */
        if (!json_is_false(json))
            *(void **)value = arena_alloc(reader->arena, 1, shape->inner->size);
        return json_is_boolean(json) ? 0 : read_value(reader, shape->inner, json, *(void **)value);
    case KIND_ARRAY:
        return read_array(reader, shape, json, value);
    case KIND_MAP:
        shape_make_items(shape, value, json_object_size(json), reader->arena);
        ((AnyList *)value)->count = 0;
        return read_members(reader, shape, json, value, read_map_entry);
    default:
        return read_scalar(reader, shape->kind, json, value);
    }
}

static int read_top(JobReader reader, const Shape *shape, const json_t *json, void *value) {
    int code = read_value(&reader, shape, json, value);
    const char *whole = shape == &job_shape ? "job" : "call";
    if (code < 0)
        error_wrap(reader.error, code, "%s", reader.path.size ? reader.path.data : whole);
    buffer_clear(&reader.path);
    return code;
}

int job_from_json(const json_t *json, Job **job, Error *error) {
    AUTO(job_free) Job *read = job_new();
    int code = read_top((JobReader){read, &read->arena, .error = error}, &job_shape, json, read);
    if (code == 0)
        *job = TAKE(read);
    return code;
}

int shape_from_json(const Shape *shape, const json_t *json, void *value, Arena *arena,
                    Error *error) {
    Job none = {0};
    return read_top((JobReader){&none, arena, .error = error}, shape, json, value);
}
