#include "common/store/blob/s3_place.h"

#include <string.h>

#include "common/base/text.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define NAME_CHARACTERS HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"

static bool has_only(const char *text, const char *characters) {
    return text[strspn(text, characters)] == '\0';
}

const char *aws_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool aws_is_region(const char *text) {
    return *text && has_only(text, NAME_CHARACTERS);
}

const char *aws_host(const char *service, const char *region, Arena *arena) {
    return arena_printf(arena, "%s.%s.amazonaws.com%s", service, region,
                        text_starts_with(region, "cn-") ? ".cn" : "");
}

const char *aws_base_url(const char *url, Arena *arena) {
    size_t length = url ? strlen(url) : 0;
    while (length > 0 && url[length - 1] == '/')
        length--;
    return arena_bytes(arena, (Bytes){url, length}).data;
}

int s3_place_parse(const Settings *settings, Arena *arena, S3Place *out, Error *error) {
    const char *path = aws_base_url(settings->blob_store + strlen("s3://"), arena);
    const char *endpoint = settings->s3_endpoint ?: aws_variable("AWS_ENDPOINT_URL_S3")
                                                        ?: aws_variable("AWS_ENDPOINT_URL");
    const char *region = settings->s3_region ?: aws_variable("AWS_REGION")
                                                    ?: aws_variable("AWS_DEFAULT_REGION");
    size_t length = strcspn(path, "/");
    if (length == 0 || !has_only(path, NAME_CHARACTERS "./"))
        return error_set(error, -EINVAL,
                         "blob-store: write s3://BUCKET/PREFIX in letters, digits and \"._-/\"");
    if (endpoint && !text_starts_with(endpoint, "http://") &&
        !text_starts_with(endpoint, "https://"))
        return error_set(error, -EINVAL, "s3-endpoint must be an http:// or https:// URL");
    if (endpoint && strchr(endpoint, '@'))
        return error_set(error, -EINVAL,
                         "give S3's keys as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in "
                         "s3-endpoint");
    if (region && !aws_is_region(region))
        return error_set(error, -EINVAL, "s3-region must be a name such as eu-west-1");
    *out = (S3Place){.bucket = arena_bytes(arena, (Bytes){path, length}).data,
                     .prefix = path[length] ? arena_printf(arena, "%s/", path + length + 1) : "",
                     .region = arena_text(arena, region ?: "us-east-1"),
                     .endpoint = aws_base_url(endpoint, arena)};
    return 0;
}

const char *s3_place_url(const S3Place *place, const char *region, const char *name, Arena *arena) {
    const char *host = aws_host("s3", region, arena);
    /* Amazon's certificates cover one label, so a bucket with a dot goes into the path. */
    if (!place->endpoint && has_only(place->bucket, HOST_CHARACTERS))
        return arena_printf(arena, "https://%s.%s/%s%s", place->bucket, host, place->prefix, name);
    const char *server = place->endpoint ?: arena_printf(arena, "https://%s", host);
    return arena_printf(arena, "%s/%s/%s%s", server, place->bucket, place->prefix, name);
}

bool s3_place_is_on_aws(const S3Place *place) {
    return !place->endpoint || text_ends_with(place->endpoint, ".amazonaws.com") ||
           text_ends_with(place->endpoint, ".amazonaws.com.cn");
}
