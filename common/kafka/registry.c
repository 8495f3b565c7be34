#include "common/kafka/registry.h"

#include <curl/curl.h>
#include <jansson.h>
#include <string.h>

#include "common/base/text.h"

enum {
    REQUEST_TIMEOUT_MS = 5000,
    REPLY_MAX_BYTES = 4 * SCHEMA_MAX_BYTES, /* The schema comes escaped, inside JSON. */
    HTTP_OK = 200,
    SCHEMA_NOT_FOUND = 40403,
};

DEFINE_AUTO(CURL, curl_easy_cleanup)

static size_t on_data(char *data, size_t size, size_t count, void *context) {
    Buffer *body = context;
    if (body->size + size * count > REPLY_MAX_BYTES)
        return 0;
    buffer_append(body, data, size * count);
    return size * count;
}

/* Posts `request`, or gets if it is NULL. Returns the HTTP status; `*reply` may be NULL. */
static int exchange(const Settings *settings, const char *path, const char *request, json_t **reply,
                    Error *error) {
    const char *base = settings->schema_registry;
    AUTO(free) char *url = xasprintf("%s%s%s", base, text_ends_with(base, "/") ? "" : "/", path);
    AUTO(buffer_clear) Buffer body = {0};
    AUTO(curl_easy_cleanup) CURL *curl = curl_easy_init();
    if (!curl)
        return error_set(error, -EAGAIN, "cannot start libcurl");
    struct curl_slist type = {.data = "Content-Type: application/vnd.schemaregistry.v1+json"};
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)REQUEST_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &body);
    if (settings->schema_registry_ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings->schema_registry_ca_file);
    if (request) {
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, &type);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request);
    }
    CURLcode code = curl_easy_perform(curl);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    if (code == CURLE_WRITE_ERROR && status == HTTP_OK)
        return error_set(error, -EFBIG, "the schema registry's answer is over %d bytes",
                         REPLY_MAX_BYTES);
    /* The URL may hold a password, so it stays out of the message. */
    if (code != CURLE_OK)
        return error_set(error, -EAGAIN,
                         "cannot reach the schema registry: %s; check MAYFLY_SCHEMA_REGISTRY",
                         curl_easy_strerror(code));
    *reply = json_loadb(buffer_bytes(&body).data, body.size, 0, NULL);
    return (int)status;
}

static const char *text_at(const json_t *object, const char *name) {
    return json_string_value(json_object_get(object, name));
}

static int unexpected(int status, const json_t *reply, Error *error) {
    const char *message = text_at(reply, "message");
    return error_set(error, -EAGAIN,
                     "the schema registry answered HTTP %d (%.200s); check MAYFLY_SCHEMA_REGISTRY",
                     status, message ? message : "not as a registry does");
}

int registry_fetch(const Settings *settings, uint32_t id, Schema **schema, Error *error) {
    /* A registry's ids are Java ints, and it answers a larger one as it would a wrong path. */
    if (id > INT32_MAX)
        return error_set(error, -ENOENT, "the schema registry has no schema %u", id);
    AUTO(free) char *path = xasprintf("schemas/ids/%u", id);
    json_auto_t *reply = NULL;
    int status = exchange(settings, path, NULL, &reply, error);
    if (status < 0)
        return status;
    /* A plain 404 may come from a proxy or a mistyped URL, and proves nothing. */
    if (json_integer_value(json_object_get(reply, "error_code")) == SCHEMA_NOT_FOUND)
        return error_set(error, -ENOENT, "the schema registry has no schema %u", id);
    const char *text = text_at(reply, "schema");
    if (status != HTTP_OK || !text)
        return unexpected(status, reply, error);
    const char *type = text_at(reply, "schemaType");
    if (type && !text_equal(type, "AVRO"))
        return error_set(error, -EINVAL, "schema %u in the registry is %.20s, not Avro", id, type);
    if (schema_parse(bytes_of(text), schema, error) < 0)
        return error_wrap(error, -EINVAL, "schema %u in the registry", id);
    return 0;
}

int registry_register(const Settings *settings, const Schema *schema, uint32_t *id, Error *error) {
    Bytes text = schema_text(schema);
    json_auto_t *parsed = json_loadb(text.data, text.size, 0, NULL);
    AUTO(free)
    char *path =
        xasprintf("subjects/%s.%s/versions", text_at(parsed, "namespace"), text_at(parsed, "name"));
    json_auto_t *request = json_pack("{s:s%}", "schema", text.data, text.size);
    AUTO(free) char *body = json_dumps(request, JSON_COMPACT);
    json_auto_t *reply = NULL;
    int status = exchange(settings, path, body, &reply, error);
    if (status < 0)
        return status;
    const json_t *number = json_object_get(reply, "id");
    if (status != HTTP_OK || !json_is_integer(number))
        return unexpected(status, reply, error);
    *id = (uint32_t)json_integer_value(number);
    return 0;
}
