#include "producer-cli/gateway/catalog/csv.h"

#include <string.h>

#include "common/base/text.h"

static bool starts_formula(const char *text) {
    static const char *const signs[] = {"=", "+", "-", "@", "＝", "＋", "－", "＠"};
    text += strspn(text, " \"");
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (text_starts_with(text, signs[i]))
            return true;
    return false;
}

/*
 * Control codes are escaped, so that a cell is one line. A spreadsheet that splits at semicolons
 * pays no heed to these quotes, so what follows one could be a cell too.
 */
static void append_text(Buffer *out, const char *text) {
    AUTO(buffer_clear) Buffer plain = {0};
    text_append_escaped(&plain, bytes_of(text), "");
    buffer_append(out, "\"", 1);
    for (size_t i = 0; i < plain.size; i++) {
        if ((i == 0 || plain.data[i - 1] == ';') && starts_formula(plain.data + i))
            buffer_append(out, "'", 1);
        buffer_append(out, "\"", plain.data[i] == '"');
        buffer_append(out, plain.data + i, 1);
    }
    buffer_append(out, "\"", 1);
}

void csv_append_names(Buffer *out, json_t *object) {
    const char *separator = "";
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        buffer_printf(out, "%s%s", separator, json_object_iter_key(at));
        separator = ",";
    }
    buffer_append(out, "\r\n", 2);
}

void csv_append_values(Buffer *out, json_t *object) {
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const json_t *value = json_object_iter_value(at);
        buffer_append(out, ",", at != json_object_iter(object));
        if (json_is_string(value)) {
            append_text(out, json_string_value(value));
        } else if (json_is_object(value) || json_is_array(value)) {
            AUTO(buffer_clear) Buffer json = {0};
            text_append_json(&json, value, 0);
            append_text(out, json.data);
        } else if (!json_is_null(value)) {
            text_append_json(out, value, JSON_ENCODE_ANY);
        }
    }
    buffer_append(out, "\r\n", 2);
}
