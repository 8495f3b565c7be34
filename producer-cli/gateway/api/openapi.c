/*
 * /openapi.json. Its paths come from the tables of routes, the schemas of the job, the result and
 * the audit record from their shapes, and the rest from openapi.json beside this file.
 */
#include <ctype.h>
#include <string.h>

#include "common/base/text.h"
#include "common/model/shape.h"
#include "producer-cli/gateway/api/exchange.h"

extern const char gateway_openapi[];

static json_t *schema_of_shape(const Shape *shape);

static json_t *reference(const char *name, size_t size) {
    return json_pack("{so}", "$ref", json_sprintf("#/components/schemas/%.*s", (int)size, name));
}

static json_t *of_types(const char *first, const char *second) {
    return json_pack("{s[ss*s]}", "type", first, second, "null");
}

static json_t *schema_of_record(const Shape *shape) {
    json_t *properties = json_object();
    for (const Field *field = shape->fields; field->name; field++) {
        json_object_set_new(properties, field_json_name(field), schema_of_shape(field->shape));
        bool is_json = field->shape == &json_content_shape;
        AUTO(free) char *twin = xasprintf("%s_%s", field->name, is_json ? "blob" : "base64");
        if (is_json || field->shape->kind == KIND_OUTPUT)
            json_object_set_new(properties, twin, of_types("string", NULL));
    }
    json_t *schema = of_types("object", NULL);
    json_object_set_new(schema, "properties", properties);
    if (shape == &job_shape)
        json_object_set_new(properties, "compare", of_types("string", "object"));
    return schema;
}

static json_t *schema_of_enum(const Shape *shape) {
    json_t *symbols = json_array();
    for (const char *const *symbol = shape->symbols; *symbol; symbol++)
        json_array_append_new(symbols, json_string(*symbol));
    return json_pack("{so}", "enum", symbols);
}

static json_t *schema_of_shape(const Shape *shape) {
    if (shape == &json_content_shape)
        return json_object();
    if (shape == &job_file_shape)
        return of_types("string", "object");
    switch (shape->kind) {
    case KIND_BOOL:
        return json_pack("{ss}", "type", "boolean");
    case KIND_LONG:
    case KIND_MAYBE_LONG:
        return of_types("integer", NULL);
    case KIND_MAYBE_DOUBLE:
        return of_types("number", NULL);
    case KIND_DURATION:
    case KIND_SIZE:
        return of_types("string", "number");
    case KIND_ENUM:
        return schema_of_enum(shape);
    case KIND_CONTENT:
        return of_types("string", "object");
    case KIND_RECORD:
        return schema_of_record(shape);
    case KIND_POINTER:
        return schema_of_record(shape->inner);
    case KIND_ARRAY:
        return json_pack("{ss so}", "type", "array", "items", schema_of_shape(shape->inner));
    case KIND_MAP:
        return json_pack("{ss so}", "type", "object", "additionalProperties",
                         schema_of_shape(shape->inner));
    default:
        return of_types("string", NULL);
    }
}

static json_t *content_of(const char *name) {
    if (text_equal(name, "Bytes"))
        return json_pack("{s{}}", "application/octet-stream");
    if (name[0] == '[')
        return json_pack("{s{so} s{}}", "application/x-ndjson", "schema",
                         reference(name + 1, strlen(name) - 2), "application/avro");
    return json_pack("{s{so}}", JSON_TYPE, "schema", reference(name, strlen(name)));
}

static void add_response(json_t *responses, const char *code, const char *words, const char *name) {
    json_object_set_new(
        responses, code,
        json_pack("{ss so*}", "description", words, "content", name ? content_of(name) : NULL));
}

static json_t *parameters_of(const Route *route, const json_t *known) {
    json_t *parameters = json_array();
    for (const char *at = route->path; (at = strchr(at, '{')); at++)
        json_array_append_new(parameters, json_pack("{ss% ss sb s{ss}}", "name", at + 1,
                                                    strcspn(at + 1, "}"), "in", "path", "required",
                                                    true, "schema", "type", "string"));
    AUTO(free) char *names = xstrdup(route->query ? route->query : "");
    for (char *rest = names, *name; (name = strsep(&rest, " ")) && *name;) {
        json_t *parameter = json_pack("{ss ss}", "name", name, "in", "query");
        json_object_update(parameter, json_object_get(known, name));
        json_array_append_new(parameters, parameter);
    }
    return parameters;
}

static void add_route(json_t *paths, const Route *route, const json_t *known) {
    json_t *responses = json_object();
    add_response(responses, route->answer ? "200" : "204", "Done", route->answer);
    if (text_starts_with(route->path, "/v1/jobs") ? route->answer != NULL
                                                  : route->body && route->body[0] == '[')
        add_response(responses, "202", "Accepted, and not yet ended", "Pending");
    add_response(responses, "default", "Refused (4xx), or worth another try (503)", "Error");
    json_t *operation = json_pack("{ss so so}", "summary", route->summary, "parameters",
                                  parameters_of(route, known), "responses", responses);
    if (route->body)
        json_object_set_new(
            operation, "requestBody",
            json_pack("{sb so}", "required", true, "content", content_of(route->body)));
    AUTO(free) char *method = xstrdup(route->method);
    for (char *c = method; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    if (!json_object_get(paths, route->path))
        json_object_set_new(paths, route->path, json_object());
    json_object_set_new(json_object_get(paths, route->path), method, operation);
}

static void describe(Exchange *exchange) {
    json_t *document = json_loads(gateway_openapi, 0, NULL);
    json_t *components = json_object_get(document, "components");
    json_object_set_new(json_object_get(document, "info"), "version", json_string(MAYFLY_VERSION));
    json_object_update_new(json_object_get(components, "schemas"),
                           json_pack("{so so so}", "Job", schema_of_shape(&job_shape), "Result",
                                     schema_of_shape(&result_shape), "Audit",
                                     schema_of_shape(&audit_shape)));
    json_t *paths = json_object();
    for (const Route *const *routes = exchange->gateway->interfaces; *routes; routes++)
        for (const Route *route = *routes; route->path; route++)
            if (route->summary)
                add_route(paths, route, json_object_get(components, "parameters"));
    json_object_del(components, "parameters");
    json_object_set_new(document, "paths", paths);
    exchange_answer(exchange, 200, document);
}

const Route openapi_routes[] = {
    {"GET", "/openapi.json", describe, .is_open = true},
    {0},
};
