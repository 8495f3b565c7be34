/* /v1/blobs: large data, by digest. */
#include "producer-cli/client/batch/spool.h"
#include "producer-cli/gateway/api/exchange.h"
#include "producer-cli/gateway/core/grants.h"

static int store(Exchange *exchange, Error *error) {
    Blob blob;
    if (blob_store_put_file(exchange->backend->store, exchange->http->body_fd, &blob, error) < 0 ||
        grant_add(exchange->backend->store, exchange->tenant, blob.digest, error) < 0)
        return -EIO;
    exchange->answer = json_pack("{ss sI}", "blob", blob.digest, "size", (json_int_t)blob.size);
    return 0;
}

static void put(Exchange *exchange) {
    exchange_work(exchange, exchange->backend->errands, store, NULL);
}

static int copy_out(Exchange *exchange, Error *error) {
    const char *digest = exchange->captures.items[0];
    int *fd = &exchange->http->body_fd;
    if (!digest_hex(digest))
        return error_set(error, -EINVAL, "a digest is sha256: and 64 lower-case hex digits");
    int r = grant_check(exchange->backend->store, exchange->tenant, digest, error);
    if (r < 0 || (*fd = temporary_file(error)) < 0)
        return r < 0 ? r : -EIO;
    r = blob_store_get(exchange->backend->store, digest, UINT64_MAX, *fd, error);
    if (r == -ENOENT)
        return error_set(error, r, "there is no blob %s; send it to /v1/blobs", digest);
    return r < 0 ? -EIO : 0;
}

static void send_copy(Exchange *exchange) {
    HttpRequest *http = exchange->http;
    uint64_t size = (uint64_t)lseek(http->body_fd, 0, SEEK_END);
    /* A job wrote it, and a browser must not run it. */
    http_add_header(http, "Content-Security-Policy", "sandbox; default-src 'none'");
    http_add_header(http, "Content-Disposition", "attachment");
    http_answer_file(http, "application/octet-stream", fd_take(&http->body_fd), size);
}

static void get(Exchange *exchange) {
    exchange_work(exchange, exchange->backend->errands, copy_out, send_copy);
}

const Route blobs_routes[] = {
    {"POST", "/v1/blobs", put, "Store data for jobs to name", NULL, "Bytes", "Blob",
     .takes_a_file = true},
    {"GET", "/v1/blobs/{digest}", get, "A blob's content", NULL, NULL, "Bytes"},
    {0},
};
