#include "common/store/blob/s3.h"

#include <curl/curl.h>
#include <string.h>

#include "common/base/io.h"
#include "common/base/text.h"

enum {
    MAX_TRIES = 3,
    RETRY_PAUSE_US = 200000,
    CONNECT_TIMEOUT_MS = 3000,
    STALL_TIMEOUT_S = 30,
    STALL_BYTES_PER_S = 1024,
    MAX_COMPLAINT_BYTES = 4096,
};

#define KEY_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-/"

struct S3 {
    Arena arena;
    const char *url; /* Of the bucket and prefix. */
    const char *signing;
    const char *key_id; /* NULL: requests are anonymous. */
    const char *secret;
    const char *token_header;
};

/* One request. With neither an upload nor a file to fill, it is a HEAD. */
typedef struct Exchange {
    const char *name;
    const Upload *upload;
    int out_fd;
    uint64_t max_bytes;

    CURL *curl;
    uint64_t moved_bytes;
    int local_code;   /* This side ended the transfer. */
    Buffer complaint; /* The body of a refusal. */
    long status;
    curl_off_t length;
} Exchange;

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *without_end_slashes(Arena *arena, const char *text) {
    size_t length = strlen(text);
    while (length > 0 && text[length - 1] == '/')
        length--;
    return arena_bytes(arena, (Bytes){text, length}).data;
}

int s3_new(const Settings *settings, S3 **out, Error *error) {
    const char *place = settings->blob_store + strlen("s3://");
    const char *endpoint = settings->s3_endpoint ?: variable("AWS_ENDPOINT_URL");
    const char *key_id = variable("AWS_ACCESS_KEY_ID"), *secret = variable("AWS_SECRET_ACCESS_KEY");
    if (place[0] == '\0' || place[0] == '/' || place[strspn(place, KEY_CHARACTERS)])
        return error_set(error, -EINVAL,
                         "blob-store: write s3://BUCKET/PREFIX in letters, digits and \"._-/\"");
    if (!endpoint ||
        !(text_starts_with(endpoint, "http://") || text_starts_with(endpoint, "https://")))
        return error_set(error, -EINVAL,
                         "a blob store in S3 needs --s3-endpoint, an http:// or https:// URL");
    if (strchr(endpoint, '@') || !key_id != !secret)
        return error_set(error, -EINVAL,
                         "give S3's keys as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, both");
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return error_set(error, -EIO, "cannot start libcurl");

    S3 *s3 = xcalloc(1, sizeof *s3);
    Arena *arena = &s3->arena;
    const char *region = settings->s3_region ?: variable("AWS_REGION") ?: "us-east-1";
    const char *token = variable("AWS_SESSION_TOKEN");
    s3->url = arena_printf(arena, "%s/%s", without_end_slashes(arena, endpoint),
                           without_end_slashes(arena, place));
    s3->signing = arena_printf(arena, "aws:amz:%s:s3", region);
    s3->key_id = arena_text(arena, key_id);
    s3->secret = arena_text(arena, secret);
    s3->token_header = token ? arena_printf(arena, "x-amz-security-token: %s", token) : NULL;
    *out = s3;
    return 0;
}

void s3_free(S3 *s3) {
    if (!s3)
        return;
    curl_global_cleanup();
    arena_clear(&s3->arena);
    free(s3);
}

static size_t on_received(char *data, UNUSED size_t one, size_t size, void *context) {
    Exchange *exchange = context;
    curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    if (exchange->status != 200 || exchange->out_fd < 0) {
        buffer_append(&exchange->complaint, data, size);
        return exchange->complaint.size <= MAX_COMPLAINT_BYTES ? size : 0;
    }
    exchange->moved_bytes += size;
    exchange->local_code = exchange->moved_bytes > exchange->max_bytes
                               ? -EFBIG
                               : fd_write_all(exchange->out_fd, (Bytes){data, size});
    return exchange->local_code < 0 ? 0 : size;
}

static size_t on_sendable(char *out, UNUSED size_t one, size_t room, void *context) {
    Exchange *exchange = context;
    const Upload *upload = exchange->upload;
    uint64_t left = upload->size - exchange->moved_bytes;
    ssize_t size = (ssize_t)(left < room ? left : room);
    if (upload->bytes.data)
        memcpy(out, upload->bytes.data + exchange->moved_bytes, (size_t)size);
    else
        size = pread(upload->fd, out, (size_t)size, (off_t)exchange->moved_bytes);
    if (size < 0 || (size == 0 && left > 0))
        return CURL_READFUNC_ABORT;
    exchange->moved_bytes += (uint64_t)size;
    return (size_t)size;
}

static CURLcode perform(const S3 *s3, Exchange *exchange) {
    const Upload *upload = exchange->upload;
    AUTO(free) char *url = xasprintf("%s/%s", s3->url, exchange->name);
    /* Signed with the request, so the server refuses a body that changed on the way. */
    AUTO(free)
    char *hash = xasprintf("x-amz-content-sha256: %s",
                           (upload ? upload->sha256 : sha256_of(bytes_of(""))).hex);
    struct curl_slist *headers = curl_slist_append(NULL, hash);
    if (s3->token_header)
        headers = curl_slist_append(headers, s3->token_header);

    CURL *curl = exchange->curl = curl_easy_init();
    if (!curl || !headers)
        abort();
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)STALL_BYTES_PER_S);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_received);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    if (s3->key_id) {
        curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, s3->signing);
        curl_easy_setopt(curl, CURLOPT_USERNAME, s3->key_id);
        curl_easy_setopt(curl, CURLOPT_PASSWORD, s3->secret);
    }
    if (upload) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)upload->size);
        curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_sendable);
        curl_easy_setopt(curl, CURLOPT_READDATA, exchange);
    } else if (exchange->out_fd < 0) {
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    }
    CURLcode outcome = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &exchange->length);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    return outcome;
}

/* Words a refusal by its <Code>, since the rest can quote the request's signature. */
static int refused(const S3 *s3, const Exchange *exchange, Error *error) {
    const char *name = strstr(exchange->complaint.data ?: "", "<Code>");
    name = name ? name + strlen("<Code>") : "";
    if (exchange->status == 404 && !exchange->upload && !text_starts_with(name, "NoSuchBucket"))
        return error_set(error, -ENOENT, "%s has no %s", s3->url, exchange->name);
    const char *advice = exchange->status == 403
                             ? "; check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and --s3-region"
                             : "";
    return error_set(error, -EIO, "the blob store %s answered %ld%s%.*s%s", s3->url,
                     exchange->status, *name ? " " : "", (int)strcspn(name, "<"), name, advice);
}

/* Returns -EAGAIN when another try may go better. */
static int try_once(const S3 *s3, Exchange *exchange, Error *error) {
    if (exchange->out_fd >= 0 &&
        (ftruncate(exchange->out_fd, 0) < 0 || lseek(exchange->out_fd, 0, SEEK_SET) < 0))
        return error_errno(error, "cannot write a blob");
    CURLcode outcome = perform(s3, exchange);
    if (exchange->local_code < 0)
        return error_set(error, exchange->local_code, "cannot write a blob: %s",
                         strerror(-exchange->local_code));
    if (exchange->status >= 300) {
        int code = refused(s3, exchange, error);
        return exchange->status >= 500 || exchange->status == 429 ? -EAGAIN : code;
    }
    if (outcome != CURLE_OK)
        return error_set(error, -EAGAIN, "cannot reach the blob store %s: %s", s3->url,
                         curl_easy_strerror(outcome));
    return 0;
}

static int send_request(const S3 *s3, Exchange *request, Error *error) {
    for (unsigned tries = 1;; tries++) {
        Exchange exchange = *request;
        int code = try_once(s3, &exchange, error);
        buffer_clear(&exchange.complaint);
        request->length = exchange.length;
        if (code != -EAGAIN)
            return code;
        if (tries == MAX_TRIES)
            return -EIO;
        usleep(RETRY_PAUSE_US * tries);
    }
}

int s3_size(const S3 *s3, const char *name, uint64_t *size, Error *error) {
    Exchange request = {.name = name, .out_fd = -1};
    int code = send_request(s3, &request, error);
    if (code == 0)
        *size = (uint64_t)request.length;
    return code;
}

int s3_put(const S3 *s3, const char *name, const Upload *upload, Error *error) {
    return send_request(s3, &(Exchange){.name = name, .upload = upload, .out_fd = -1}, error);
}

int s3_get(const S3 *s3, const char *name, uint64_t max_bytes, int fd, Error *error) {
    return send_request(s3, &(Exchange){.name = name, .out_fd = fd, .max_bytes = max_bytes}, error);
}
