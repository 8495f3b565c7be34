#include "worker/run/packages/index.h"

#include <curl/curl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/egress/tls_server.h"

static const char *take_text(char *text, Arena *arena) {
    const char *copy = arena_text(arena, text);
    curl_free(text);
    return copy;
}

static const char *url_part(CURLU *url, CURLUPart part, Arena *arena) {
    char *text = NULL;
    curl_url_get(url, part, &text, CURLU_DEFAULT_PORT | CURLU_URLDECODE);
    return take_text(text, arena);
}

/* USER:PASSWORD, USER or :TOKEN. */
static const char *authorization_of(Bytes written, Arena *arena) {
    const char *login =
        take_text(curl_easy_unescape(NULL, written.data, (int)written.size, NULL), arena);
    if (*login == ':')
        return arena_printf(arena, "Bearer %s", login + 1);
    Bytes pair = bytes_of(strchr(login, ':') ? login : arena_printf(arena, "%s:", login));
    uint8_t *encoded = arena_alloc(arena, pair.size / 3 + 2, 4);
    EVP_EncodeBlock(encoded, (const uint8_t *)pair.data, (int)pair.size);
    return arena_printf(arena, "Basic %s", (const char *)encoded);
}

static bool fill(char *out, size_t size, const char *text) {
    return !strpbrk(text, "\r\n") && (size_t)snprintf(out, size, "%s", text) < size;
}

int package_index_parse(const char *text, Arena *arena, PackageIndex *out, Error *error) {
    bool is_https = text_starts_with(text, "https://");
    if (!is_https && !text_starts_with(text, "http://"))
        return error_set(error, -EINVAL, "it must be an http:// or https:// URL");
    /* The login ends at the last "@" before the path, since a user's name may have one too. */
    const char *start = strchr(text, '/') + 2, *at = memrchr(start, '@', strcspn(start, "/"));
    PackageIndex index = {at ? arena_printf(arena, "%.*s%s", (int)(start - text), text, at + 1)
                             : text};

    const char *path = NULL;
    CURLU *url = curl_url();
    if (curl_url_set(url, CURLUPART_URL, index.url, 0) == CURLUE_OK) {
        index.host = arena_printf(arena, "%s:%s", url_part(url, CURLUPART_HOST, arena),
                                  url_part(url, CURLUPART_PORT, arena));
        path = url_part(url, CURLUPART_PATH, arena);
    }
    curl_url_cleanup(url);
    Host host;
    if (!path || !host_parse(bytes_of(index.host), 0, &host))
        return error_set(error, -EINVAL, "it is not a valid URL; in a login, write \"/\" as %%2F");

    if (at && at > start) {
        IndexLogin *login = index.login = arena_alloc(arena, 1, sizeof *login);
        *login = (IndexLogin){host, is_https};
        path = arena_printf(arena, "%s%s", path, text_ends_with(path, "/") ? "" : "/");
        const char *authorization = authorization_of((Bytes){start, (size_t)(at - start)}, arena);
        if (!fill(login->path, sizeof login->path, path) ||
            !fill(login->authorization, sizeof login->authorization, authorization))
            return error_set(error, -EINVAL, "its login or path is too long, or has a line break");
    }
    *out = index;
    return 0;
}

void package_index_certify(const PackageIndex *index, Buffer *certificate) {
    AUTO(buffer_clear) Buffer identity = {0};
    tls_server_make_identity(&index->login->host, certificate, &identity);
    snprintf(index->login->identity, sizeof index->login->identity, "%s", identity.data);
}
