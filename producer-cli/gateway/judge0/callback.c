#include "producer-cli/gateway/judge0/callback.h"

#include <curl/curl.h>

#include "common/base/text.h"
#include "worker/egress/egress.h"

enum { CALLBACK_THREADS = 16, WAITING_MAX_BYTES = 256 * MIB };

DEFINE_AUTO(CURLU, curl_url_cleanup)
DEFINE_AUTO(CURL, curl_easy_cleanup)
DEFINE_AUTO(char, curl_free)

typedef struct Callback {
    Backend *backend;
    char *url;
    Buffer body;
} Callback;

/* "HOST:PORT", as the library that will connect reads the URL, or NULL. */
static char *destination_of(const char *url) {
    AUTO(curl_url_cleanup) CURLU *parts = curl_url();
    AUTO(curl_free) char *host = NULL;
    AUTO(curl_free) char *port = NULL;
    if (!(text_starts_with(url, "http://") || text_starts_with(url, "https://")) ||
        curl_url_set(parts, CURLUPART_URL, url, 0) ||
        curl_url_get(parts, CURLUPART_HOST, &host, 0) ||
        curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT))
        return NULL;
    return xasprintf("%s:%s", host, port);
}

int callback_check(const Settings *settings, const char *url, Error *error) {
    AUTO(free) char *destination = destination_of(url);
    if (!destination)
        return error_set(error, -EINVAL, "callback_url: is not an http or https URL");
    if (!egress_hosts_cover(settings->callback_hosts, destination))
        return error_set(error, -EACCES, "callback_url: %s is not in the gateway's callback-hosts",
                         destination);
    return 0;
}

static size_t discard(UNUSED char *data, size_t size, size_t count, UNUSED void *context) {
    return size * count;
}

static void deliver(void *context) {
    const Callback *callback = context;
    AUTO(curl_easy_cleanup) CURL *curl = curl_easy_init();
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    curl_easy_setopt(curl, CURLOPT_URL, callback->url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, "PUT");
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, callback->body.data);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, discard);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)CALLBACK_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    CURLcode code;
    for (unsigned tries = 1; (code = curl_easy_perform(curl)) && tries < CALLBACK_TRIES; tries++)
        sleep(1);
    curl_slist_free_all(headers);
    AUTO(free) char *destination = destination_of(callback->url);
    if (code)
        log_warning("a callback to %s failed: %s", destination, curl_easy_strerror(code));
}

static void finish(void *context) {
    Callback *callback = context;
    callback->backend->callback_bytes -= callback->body.capacity;
    buffer_clear(&callback->body);
    free(callback->url);
    free(callback);
}

void callback_send(Backend *backend, const char *url, const json_t *body) {
    if (backend->callback_bytes > WAITING_MAX_BYTES) {
        log_warning("a callback was dropped: %s of them wait", size_text(WAITING_MAX_BYTES).text);
        return;
    }
    if (!backend->callbacks)
        backend->callbacks = pool_new(backend->loop, (PoolOptions){"callback", CALLBACK_THREADS});
    Callback *callback = xcalloc(1, sizeof *callback);
    *callback = (Callback){backend, xstrdup(url)};
    text_append_json(&callback->body, body, 0);
    backend->callback_bytes += callback->body.capacity;
    pool_submit(backend->callbacks, deliver, finish, callback);
}
