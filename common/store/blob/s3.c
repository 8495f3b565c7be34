#include "common/store/blob/s3.h"

#include <curl/curl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/store/blob/s3_keys.h"

enum {
    MAX_TRIES = 3,
    MAX_TRIES_WHEN_BUSY = 8, /* With the pauses between them, up to 13 s. */
    MAX_REDIRECTS = 5,
    FIRST_PAUSE_US = 100000,
    CONNECT_TIMEOUT_MS = 3000,
    STALL_TIMEOUT_S = 30,
    STALL_BYTES_PER_S = 1024,
    MAX_COMPLAINT_BYTES = 4096,
    MAX_REGION_BYTES = 64,
    MAX_PAGE_BYTES = 8 << 20,
};

struct S3 {
    Arena arena;
    const char *location;
    S3Place place;
    S3Keyring *keyring;
    pthread_mutex_t region_lock;
    char region[MAX_REGION_BYTES]; /* The one in `place`, until the bucket names another. */
};

/* With neither an upload nor a file to fill, it is a HEAD. */
typedef struct S3Request {
    const char *hex;
    const Upload *upload;
    bool is_renewal; /* Copies the object onto itself, the one way to change its date. */
    int out_fd;
    uint64_t max_bytes;
    const char *name;  /* Of the object, in place of `hex`. */
    const char *query; /* To the bucket itself. */
    bool is_delete;

    Arena arena;
    const char *redirect;
    curl_off_t stored_bytes;
    curl_off_t stored_time;
} S3Request;

/* One try at a request. */
typedef struct S3Exchange {
    S3Request *request;
    const char *url;
    const char *region;
    S3Keys keys;

    CURL *curl;
    uint64_t moved_bytes;
    int local_code;   /* This side ended the transfer. */
    Buffer complaint; /* The body of a refusal. */
    long status;
    const char *location;
    const char *bucket_region;
} S3Exchange;

int s3_new(const Settings *settings, S3 **out, Error *error) {
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return error_set(error, -EIO, "cannot start libcurl");
    S3 *s3 = xcalloc(1, sizeof *s3);
    if (s3_place_parse(settings, &s3->arena, &s3->place, error) < 0 ||
        s3_keyring_new(&s3->place, &s3->keyring, error) < 0) {
        s3_free(s3);
        return -EINVAL;
    }
    s3->location = arena_text(&s3->arena, settings->blob_store);
    pthread_mutex_init(&s3->region_lock, NULL);
    snprintf(s3->region, sizeof s3->region, "%s", s3->place.region);
    *out = s3;
    return 0;
}

void s3_free(S3 *s3) {
    if (!s3)
        return;
    curl_global_cleanup();
    s3_keyring_free(s3->keyring);
    arena_clear(&s3->arena);
    free(s3);
}

static size_t on_received(char *data, UNUSED size_t one, size_t size, void *context) {
    S3Exchange *exchange = context;
    curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    if (exchange->status != 200 || exchange->request->out_fd < 0) {
        buffer_append(&exchange->complaint, data, size);
        return exchange->complaint.size <= MAX_COMPLAINT_BYTES ? size : 0;
    }
    exchange->moved_bytes += size;
    exchange->local_code = exchange->moved_bytes > exchange->request->max_bytes
                               ? -EFBIG
                               : fd_write_all(exchange->request->out_fd, (Bytes){data, size});
    return exchange->local_code < 0 ? 0 : size;
}

static size_t on_sendable(char *out, UNUSED size_t one, size_t room, void *context) {
    S3Exchange *exchange = context;
    const Upload *upload = exchange->request->upload;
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

static const char *name_of(S3Request *request) {
    return request->name ?: arena_printf(&request->arena, BLOB_NAME_PREFIX "%s", request->hex);
}

static struct curl_slist *headers_of(const S3 *s3, const S3Exchange *exchange) {
    S3Request *request = exchange->request;
    Arena *arena = &request->arena;
    /* Signed with the request, so the server refuses a body that changed on the way. */
    Sha256 body = request->upload ? request->upload->sha256 : sha256_of(bytes_of(""));
    struct curl_slist *headers =
        curl_slist_append(NULL, arena_printf(arena, "x-amz-content-sha256: %s", body.hex));
    if (exchange->keys.token)
        curl_slist_append(headers,
                          arena_printf(arena, "x-amz-security-token: %s", exchange->keys.token));
    if (request->is_renewal) {
        curl_slist_append(headers, "x-amz-metadata-directive: REPLACE");
        curl_slist_append(headers,
                          arena_printf(arena, "x-amz-copy-source: /%s/%s%s", s3->place.bucket,
                                       s3->place.prefix, name_of(request)));
    }
    return headers;
}

static void note_reply(S3Exchange *exchange) {
    S3Request *request = exchange->request;
    CURL *curl = exchange->curl;
    const char *location = NULL;
    struct curl_header *region = NULL;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &request->stored_bytes);
    curl_easy_getinfo(curl, CURLINFO_FILETIME_T, &request->stored_time);
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
    exchange->location = arena_text(&request->arena, location);
    if (curl_easy_header(curl, "x-amz-bucket-region", 0, CURLH_HEADER, -1, &region) == CURLHE_OK)
        exchange->bucket_region = arena_text(&request->arena, region->value);
}

static CURLcode perform(const S3 *s3, S3Exchange *exchange) {
    S3Request *request = exchange->request;
    struct curl_slist *headers = headers_of(s3, exchange);
    CURL *curl = exchange->curl = curl_easy_init();
    if (!curl || !headers)
        abort();
    curl_easy_setopt(curl, CURLOPT_URL, exchange->url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FILETIME, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)STALL_BYTES_PER_S);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_received);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    if (exchange->keys.id) {
        curl_easy_setopt(curl, CURLOPT_AWS_SIGV4,
                         arena_printf(&request->arena, "aws:amz:%s:s3", exchange->region));
        curl_easy_setopt(curl, CURLOPT_USERNAME, exchange->keys.id);
        curl_easy_setopt(curl, CURLOPT_PASSWORD, exchange->keys.secret);
    }
    if (request->upload) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->upload->size);
        curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_sendable);
        curl_easy_setopt(curl, CURLOPT_READDATA, exchange);
    } else if (request->is_delete) {
        curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, "DELETE");
    } else if (request->out_fd < 0) {
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    }
    CURLcode outcome = curl_easy_perform(curl);
    note_reply(exchange);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    return outcome;
}

/*
 * Takes note of a bucket that is in another region, or at another address for now. libcurl's own
 * redirects would not be signed for the new host.
 */
static bool has_moved(S3 *s3, const S3Exchange *exchange) {
    const char *region = exchange->bucket_region, *location = exchange->location;
    bool is_elsewhere = region && aws_is_region(region) && !text_equal(region, exchange->region);
    if (is_elsewhere) {
        pthread_mutex_lock(&s3->region_lock);
        snprintf(s3->region, sizeof s3->region, "%s", region);
        pthread_mutex_unlock(&s3->region_lock);
    }
    bool is_redirect =
        (exchange->status == 307 || exchange->status == 308) && location &&
        (text_starts_with(location, "https://") ||
         (text_starts_with(location, "http://") && text_starts_with(exchange->url, "http://")));
    if (is_redirect)
        exchange->request->redirect = location;
    return is_elsewhere || is_redirect;
}

/* Words a refusal by its code, since the rest can quote the request's signature. */
static int refused(S3 *s3, const S3Exchange *exchange, const char *name, Error *error) {
    long status = exchange->status;
    error_set(error, 0, "the blob store %s answered %ld%s%s%s", s3->location, status,
              name ? " " : "", name ?: "",
              status == 403 ? "; check the keys, what they may do, and --s3-region" : "");
    if (has_moved(s3, exchange))
        return -EREMCHG;
    if (status == 404 && !exchange->request->upload && !text_equal(name, "NoSuchBucket"))
        return -ENOENT;
    if (status == 503 || status == 429)
        return -EBUSY;
    return status >= 500 || text_equal(name, "RequestTimeout") ? -EAGAIN : -EIO;
}

/* Another try may go better after -EAGAIN, -EBUSY or -EREMCHG. */
static int try_once(S3 *s3, S3Request *request, Error *error) {
    Arena *arena = &request->arena;
    S3Exchange exchange = {request};
    if (request->out_fd >= 0 &&
        (ftruncate(request->out_fd, 0) < 0 || lseek(request->out_fd, 0, SEEK_SET) < 0))
        return error_errno(error, "cannot write a blob");
    int code = s3_keyring_get(s3->keyring, arena, &exchange.keys, error);
    if (code < 0)
        return code;
    pthread_mutex_lock(&s3->region_lock);
    exchange.region = arena_text(arena, s3->region);
    pthread_mutex_unlock(&s3->region_lock);
    S3Place place = s3->place;
    if (request->query)
        place.prefix = "";
    exchange.url =
        request->redirect
            ?: s3_place_url(&place, exchange.region, request->query ?: name_of(request), arena);

    CURLcode outcome = perform(s3, &exchange);
    const char *refusal = aws_xml_text(exchange.complaint.data ?: "", "Code", arena);
    buffer_clear(&exchange.complaint);
    if (exchange.local_code < 0)
        return error_set(error, exchange.local_code, "cannot write a blob: %s",
                         strerror(-exchange.local_code));
    if (exchange.status >= 300 || refusal) /* A copy can fail after its status was sent. */
        return refused(s3, &exchange, refusal, error);
    if (outcome != CURLE_OK)
        return error_set(error, -EAGAIN, "cannot reach the blob store at %s: %s", exchange.url,
                         curl_easy_strerror(outcome));
    return 0;
}

/* Each pause is twice the last, less a random part, so that a fleet does not come back as one. */
static void back_off(unsigned tries) {
    unsigned half_us = (FIRST_PAUSE_US / 2U) << (tries - 1), chance = 0;
    random_bytes(&chance, sizeof chance);
    usleep(half_us + chance % half_us);
}

/* Returns -EAGAIN if the store stayed away or busy. */
static int send_request(S3 *s3, S3Request *request, Error *error) {
    int code = 0;
    for (unsigned tries = 1, moves = 0;;) {
        code = try_once(s3, request, error);
        if ((code == -EAGAIN && tries < MAX_TRIES) ||
            (code == -EBUSY && tries < MAX_TRIES_WHEN_BUSY))
            back_off(tries++);
        else if (code != -EREMCHG || ++moves > MAX_REDIRECTS)
            break;
    }
    arena_clear(&request->arena);
    return code == -EBUSY || code == -EREMCHG ? -EAGAIN : code;
}

static int renew(S3 *s3, const S3Request *found) {
    Upload nothing = {.bytes = bytes_of(""), .sha256 = sha256_of(bytes_of(""))};
    return send_request(
        s3,
        &(S3Request){found->hex, &nothing, .is_renewal = true, .out_fd = -1, .name = found->name},
        NULL);
}

int s3_put(S3 *s3, const Upload *upload, Error *error) {
    const char *hex = upload_name(upload);
    S3Request head = {hex, .out_fd = -1};
    int code = send_request(s3, &head, error);
    if (code == 0 && (uint64_t)head.stored_bytes == upload->size &&
        (blob_is_young(head.stored_time) || renew(s3, &head) == 0))
        return 0;
    if (code != -EAGAIN) /* The reply to a HEAD has no body that could explain a refusal. */
        code = send_request(s3, &(S3Request){hex, upload, .out_fd = -1}, error);
    return code < 0 ? -EIO : 0;
}

int s3_get(S3 *s3, const char *hex, uint64_t max_bytes, int fd, Error *error) {
    int code = send_request(s3, &(S3Request){hex, .out_fd = fd, .max_bytes = max_bytes}, error);
    return code == -EAGAIN ? -EIO : code;
}

int s3_refresh(S3 *s3, const char *hex, Error *error) {
    S3Request head = {hex, .out_fd = -1};
    int code = send_request(s3, &head, error);
    if (code == 0 && !blob_is_young(head.stored_time) && renew(s3, &head) < 0)
        return error_set(error, -EIO, "the blob store %s would not renew a blob", s3->location);
    return code == -EAGAIN ? -EIO : code;
}

int s3_put_alias(S3 *s3, const char *alias, Bytes digest, Error *error) {
    Upload upload = {digest, -1, digest.size, sha256_of(digest)};
    return send_request(s3, &(S3Request){.upload = &upload, .out_fd = -1, .name = alias}, error) < 0
               ? -EIO
               : 0;
}

int s3_get_alias(S3 *s3, const char *alias, uint64_t max_bytes, int fd, Error *error) {
    S3Request request = {.out_fd = fd, .max_bytes = max_bytes, .name = alias};
    int code = send_request(s3, &request, error);
    if (code == 0 && !blob_is_young(request.stored_time))
        renew(s3, &request);
    return code == -EAGAIN ? -EIO : code;
}

/* The listing may be old by now, so the object is asked for its age again. */
static int collect_object(S3 *s3, const char *name, Garbage *garbage, Error *error) {
    S3Request head = {.out_fd = -1, .name = name};
    int code = send_request(s3, &head, error);
    if (code < 0 ||
        !garbage_is_due(garbage, name, head.stored_time < 0 ? time(NULL) : head.stored_time))
        return code == -ENOENT ? 0 : code;
    if (!garbage->is_dry_run)
        code = send_request(s3, &(S3Request){.out_fd = -1, .name = name, .is_delete = true}, error);
    garbage->blobs += code == 0;
    garbage->bytes += code == 0 ? (uint64_t)head.stored_bytes : 0;
    return code == -ENOENT ? 0 : code;
}

/* Goes through the page of keys that follows `last`, and moves that on. Returns 1 if there is more.
 */
static int collect_page(S3 *s3, Buffer *last, Garbage *garbage, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(buffer_clear) Buffer page = {0};
    AUTO(close) int fd = memfd_create("listing", MFD_CLOEXEC);
    const char *prefix = arena_printf(&arena, "%s" BLOB_NAME_PREFIX, s3->place.prefix);
    AUTO(free) char *start = curl_easy_escape(NULL, last->data ?: prefix, 0);
    AUTO(free) char *within = curl_easy_escape(NULL, prefix, 0);
    /* In the order in which they are signed. */
    const char *query =
        arena_printf(&arena, "?list-type=2&prefix=%s&start-after=%s", within, start);
    int code = send_request(
        s3, &(S3Request){.out_fd = fd, .max_bytes = MAX_PAGE_BYTES, .query = query}, error);
    lseek(fd, 0, SEEK_SET);
    fd_read_all(fd, MAX_PAGE_BYTES, &page);
    const char *xml = buffer_bytes(&page).data;
    bool has_advanced = false;
    for (const char *item = xml; code == 0 && (item = strstr(item, "<Contents>")); item++) {
        const char *key = aws_xml_text(item, "Key", &arena) ?: "";
        int64_t used_ms = 0;
        if (!text_starts_with(key, prefix) || strcmp(key, last->data ?: "") <= 0 ||
            time_parse(aws_xml_text(item, "LastModified", &arena) ?: "", &used_ms, NULL) < 0)
            return error_set(error, -EIO, "the blob store %s gave a listing that makes no sense",
                             s3->location);
        const char *name = key + strlen(s3->place.prefix);
        if (garbage_is_due(garbage, name, used_ms / 1000))
            code = collect_object(s3, name, garbage, error);
        buffer_clear(last);
        buffer_printf(last, "%s", key);
        has_advanced = true;
    }
    return code < 0 ? code
                    : has_advanced && text_equal(aws_xml_text(xml, "IsTruncated", &arena), "true");
}

int s3_collect(S3 *s3, Garbage *garbage, Error *error) {
    AUTO(buffer_clear) Buffer last = {0};
    int code = 1;
    while (code > 0)
        code = collect_page(s3, &last, garbage, error);
    return code < 0 ? -EIO : 0;
}
