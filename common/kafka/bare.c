#include "common/kafka/bare.h"

#include <jansson.h>

#include "common/avro/guard.h"

enum { EDITION = 2 }; /* The highest "since" in schemas/. */

/* NOLINTNEXTLINE(misc-no-recursion): it walks only our own schemas. */
static void remove_fields_after(json_t *node, int edition) {
    const char *key;
    json_t *part;
    json_object_foreach (node, key, part)
        remove_fields_after(part, edition);
    for (size_t i = json_array_size(node); i-- > 0;) {
        part = json_array_get(node, i);
        if (json_integer_value(json_object_get(part, "since")) > edition)
            json_array_remove(node, i);
        else
            remove_fields_after(part, edition);
    }
}

Schema *bare_earlier_writer(const Schema *own, Bytes value) {
    Bytes text = schema_text(own);
    json_auto_t *json = json_loadb(text.data, text.size, 0, NULL);
    for (int edition = EDITION - 1; edition > 0; edition--) {
        remove_fields_after(json, edition);
        AUTO(free) char *earlier = json_dumps(json, JSON_COMPACT);
        AUTO(schema_free) Schema *schema = NULL;
        size_t size = 0;
        if (schema_parse(bytes_of(earlier), &schema, NULL) == 0 &&
            guard_measure(schema, value, &size, NULL) == 0 && size == value.size)
            return TAKE(schema);
    }
    return NULL;
}
