#include "producer-cli/client/remote/call.h"

#include <curl/curl.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/json_exact.h"
#include "common/base/text.h"
#include "common/base/units.h"

enum { POLL_MS = 100, COMPLAINT_MAX_BYTES = 4096 };

typedef struct RemoteAnswer {
    RemoteCall call;
    CURLM *multi;
    CURL *easy;
    struct curl_slist *headers;
    off_t sent;
    Buffer body; /* What has come and is not yet read, from `read` on. */
    size_t read;
    bool has_head, is_over;
    CURLcode code;
} RemoteAnswer;

static size_t take_header(char *line, size_t size, size_t count, void *context) {
    RemoteAnswer *answer = context;
    long status = 0;
    curl_easy_getinfo(answer->easy, CURLINFO_RESPONSE_CODE, &status);
    answer->has_head |= status >= 200 && (line[0] == '\r' || line[0] == '\n');
    return size * count;
}

static size_t take_body(char *data, size_t size, size_t count, void *context) {
    buffer_append(&((RemoteAnswer *)context)->body, data, size * count);
    return size * count;
}

static size_t give_body(char *out, size_t size, size_t count, void *context) {
    RemoteAnswer *answer = context;
    ssize_t given = pread(*answer->call.file, out, size * count, answer->sent);
    answer->sent += given;
    return given < 0 ? CURL_READFUNC_ABORT : (size_t)given;
}

/* Lets the transfer go on for a moment. */
static void pump(RemoteAnswer *answer) {
    int running = 0;
    if (answer->call.is_dropped && answer->call.is_dropped(answer->call.context)) {
        answer->is_over = true;
        answer->code = CURLE_ABORTED_BY_CALLBACK;
        return;
    }
    curl_multi_poll(answer->multi, NULL, 0, POLL_MS, NULL);
    curl_multi_perform(answer->multi, &running);
    const CURLMsg *message = running ? NULL : curl_multi_info_read(answer->multi, &(int){0});
    answer->is_over = !running;
    answer->code = message ? message->data.result : CURLE_OK;
}

static ssize_t read_answer(void *context, char *out, size_t room) {
    RemoteAnswer *answer = context;
    if (answer->read == answer->body.size)
        answer->read = answer->body.size = 0;
    while (!answer->body.size && !answer->is_over)
        pump(answer);
    size_t size = MIN(room, answer->body.size - answer->read);
    if (size)
        memcpy(out, answer->body.data + answer->read, size);
    answer->read += size;
    errno = ECONNRESET;
    return size == 0 && answer->code ? -1 : (ssize_t)size;
}

static int close_answer(void *context) {
    RemoteAnswer *answer = context;
    curl_multi_remove_handle(answer->multi, answer->easy);
    curl_easy_cleanup(answer->easy);
    curl_multi_cleanup(answer->multi);
    curl_slist_free_all(answer->headers);
    buffer_clear(&answer->body);
    free(answer);
    return 0;
}

static void set_body(RemoteAnswer *answer) {
    const RemoteCall *call = &answer->call;
    if (call->json) {
        AUTO(buffer_clear) Buffer text = {0};
        text_append_json(&text, call->json, 0);
        curl_easy_setopt(answer->easy, CURLOPT_COPYPOSTFIELDS, text.data);
    } else if (call->file) {
        curl_easy_setopt(answer->easy, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(answer->easy, CURLOPT_INFILESIZE_LARGE,
                         (curl_off_t)lseek(*call->file, 0, SEEK_END));
        curl_easy_setopt(answer->easy, CURLOPT_READFUNCTION, give_body);
        curl_easy_setopt(answer->easy, CURLOPT_READDATA, answer);
    }
}

static void begin(RemoteAnswer *answer, const Settings *settings) {
    CURL *easy = answer->easy;
    int size = (int)strlen(settings->url) - text_ends_with(settings->url, "/");
    AUTO(free) char *url = xasprintf("%.*s%s", size, settings->url, answer->call.path);
    answer->headers = curl_slist_append(NULL, "Expect:");
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, answer->call.method);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, answer->headers);
    curl_easy_setopt(easy, CURLOPT_NOPROXY, getenv("no_proxy") ?: getenv("NO_PROXY") ?: "localhost,127.0.0.1,::1");
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)settings->connect_timeout_ms);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, answer);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, answer);
    if (getenv("SSL_CERT_FILE"))
        curl_easy_setopt(easy, CURLOPT_CAINFO, getenv("SSL_CERT_FILE"));
    if (settings->token) {
        curl_easy_setopt(easy, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(easy, CURLOPT_XOAUTH2_BEARER, settings->token);
    }
    set_body(answer);
    curl_multi_add_handle(answer->multi, easy);
}

static int word_refusal(FILE *body, long status, Error *error) {
    char text[COMPLAINT_MAX_BYTES];
    json_auto_t *json = json_loadb(text, fread(text, 1, sizeof text, body), 0, NULL);
    const char *words = json_string_value(json_object_get(json, "error"));
    if (status == 401)
        return error_set(error, -EACCES, "the gateway refuses the token; set MAYFLY_TOKEN");
    int code = status == 404 && words ? -ENOENT : status >= 502 ? -EAGAIN : -EINVAL;
    return words ? error_set(error, code, "%s", words)
                 : error_set(error, code, "the gateway (--url) answers with HTTP %ld", status);
}

int remote_open(const Settings *settings, RemoteCall call, FILE **out, Error *error) {
    /* The URL is never quoted, since its path may hold a token. */
    if (!text_starts_with(settings->url, "http://") && !text_starts_with(settings->url, "https://"))
        return error_set(error, -EINVAL, "url: must begin with http:// or https://");
    RemoteAnswer *answer = xcalloc(1, sizeof *answer);
    *answer = (RemoteAnswer){call, curl_multi_init(), curl_easy_init()};
    AUTO(fclose)
    FILE *body =
        fopencookie(answer, "r", (cookie_io_functions_t){read_answer, .close = close_answer});
    begin(answer, settings);
    while (!answer->has_head && !answer->is_over)
        pump(answer);
    if (!answer->has_head)
        return error_set(error, answer->code == CURLE_PEER_FAILED_VERIFICATION ? -EACCES : -EAGAIN,
                         "cannot reach the gateway (--url): %s", curl_easy_strerror(answer->code));
    long status = 0;
    curl_easy_getinfo(answer->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status >= 300)
        return word_refusal(body, status, error);
    *out = TAKE(body);
    return 0;
}

int remote_json(const Settings *settings, RemoteCall call, json_t **out, Error *error) {
    AUTO(fclose) FILE *body = NULL;
    int r = remote_open(settings, call, &body, error);
    if (r < 0 || !out)
        return r;
    AUTO(buffer_clear) Buffer text = {0};
    for (size_t size; (size = fread(buffer_reserve(&text, BUFSIZ), 1, BUFSIZ, body));)
        text.size += size;
    *out = json_exact_load(buffer_bytes(&text), 0, &(json_error_t){0});
    return *out ? 0 : error_set(error, -EIO, "the answer of the gateway (--url) is not JSON");
}

int remote_each(const Settings *settings, const char *path, RemoteVisit *visit, void *context,
                Error *error) {
    AUTO(fclose) FILE *body = NULL;
    AUTO(container_reader_free) ContainerReader *reader = NULL;
    int r = remote_open(settings, (RemoteCall){"GET", path}, &body, error);
    if (r < 0)
        return r;
    Bytes record;
    r = container_reader_new(body, &reader, error);
    while (r == 0 && (r = container_reader_next(reader, &record, error)) > 0)
        if ((r = visit(container_reader_schema(reader), record, context, error)) != 0)
            return r;
    return r < 0 ? error_set(error, -EIO, "the gateway cut its answer short; try again") : 0;
}

const char *remote_escape(Arena *arena, const char *text) {
    char *escaped = curl_easy_escape(NULL, text, 0);
    const char *copy = arena_text(arena, escaped);
    curl_free(escaped);
    return copy;
}

const char *remote_cancel_path(Arena *arena, const char *batch, const char *id) {
    batch = remote_escape(arena, batch);
    return id ? arena_printf(arena, "/v1/jobs/%s?batch=%s", remote_escape(arena, id), batch)
              : arena_printf(arena, "/v1/batches/%s", batch);
}
