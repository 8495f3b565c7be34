#include "producer-cli/client/input/large_data.h"

#include <sys/mman.h>

#include "common/avro/codec.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "producer-cli/client/remote/call.h"

#define PREFER_STORE_BYTES (256 * KIB)
/* Below this, a digest saves too little. */
#define MOVE_MIN_BYTES 256

void large_data_clear(LargeData *large) {
    if (large->store)
        blob_store_free(TAKE(large->store));
}

static int open_store(LargeData *large, Error *error) {
    return large->store ? 0 : blob_store_open(large->settings, &large->store, error);
}

/* The default store is a folder of this machine, which a fleet's workers may not see. */
bool large_data_prefers(const LargeData *large, size_t size) {
    return large->settings->blob_store && size > PREFER_STORE_BYTES;
}

static int upload(const Settings *settings, int fd, Blob *blob, Error *error) {
    json_auto_t *answer = NULL;
    const char *digest;
    json_int_t size;
    int r = remote_json(settings, (RemoteCall){"POST", "/v1/blobs", .file = &fd}, &answer, error);
    if (r < 0)
        return r;
    if (json_unpack(answer, "{ss sI}", "blob", &digest, "size", &size) < 0 || !digest_hex(digest))
        return error_set(error, -EIO, "the gateway (--url) did not name the blob");
    snprintf(blob->digest, sizeof blob->digest, "%s", digest);
    blob->size = (uint64_t)size;
    return 0;
}

static int upload_bytes(const Settings *settings, Bytes bytes, Blob *blob, Error *error) {
    AUTO(close) int fd = memfd_create("blob", MFD_CLOEXEC);
    return fd < 0 || fd_write_all(fd, bytes) < 0 ? error_errno(error, "cannot hold it")
                                                 : upload(settings, fd, blob, error);
}

static int download(const Settings *settings, const char *digest, uint64_t max_bytes, int fd,
                    Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(fclose) FILE *body = NULL;
    AUTO(hasher_free) Hasher *hasher = hasher_new();
    RemoteCall call = {"GET", arena_printf(&arena, "/v1/blobs/%s", remote_escape(&arena, digest))};
    int r = remote_open(settings, call, &body, error);
    char piece[BUFSIZ];
    for (size_t size; r == 0 && (size = fread(piece, 1, sizeof piece, body)); max_bytes -= size) {
        hasher_add(hasher, piece, size);
        if (size > max_bytes)
            return error_set(error, -EFBIG, "the blob %s is larger than allowed", digest);
        if (fd_write_all(fd, (Bytes){piece, size}) < 0)
            return error_errno(error, "cannot write the blob %s", digest);
    }
    if (r == 0 && !text_equal(hasher_finish(hasher).hex, digest_hex(digest)))
        return error_set(error, -EIO, "the gateway cut the blob %s short; try again", digest);
    return r;
}

int large_data_put_file(LargeData *large, int fd, Blob *blob, Error *error) {
    if (large->settings->url)
        return upload(large->settings, fd, blob, error);
    int r = open_store(large, error);
    return r < 0 ? r : blob_store_put_file(large->store, fd, blob, error);
}

int large_data_get(LargeData *large, const char *digest, uint64_t size, int fd, Error *error) {
    if (large->settings->url)
        return download(large->settings, digest, size, fd, error);
    int r = open_store(large, error);
    return r < 0 ? r : blob_store_get(large->store, digest, size, fd, error);
}

int large_data_read(LargeData *large, const char *digest, size_t max_bytes, Buffer *out,
                    Error *error) {
    AUTO(close) int fd = memfd_create("blob", MFD_CLOEXEC);
    if (fd < 0)
        return error_errno(error, "cannot hold it");
    int r = large_data_get(large, digest, max_bytes, fd, error);
    if (r < 0)
        return r;
    if (lseek(fd, 0, SEEK_SET) < 0 || fd_read_all(fd, max_bytes, out) < 0)
        return error_errno(error, "cannot read it");
    return 0;
}

int large_data_move(LargeData *large, Job *job, Content *content, Error *error) {
    Blob blob;
    int r;
    if (large->settings->url)
        r = upload_bytes(large->settings, content->bytes, &blob, error);
    else if ((r = open_store(large, error)) == 0)
        r = blob_store_put(large->store, content->bytes, &blob, error);
    if (r < 0)
        return r;
    *content = (Content){.blob = arena_text(&job->arena, blob.digest)};
    return 0;
}

static int move_largest(LargeData *large, Job *job, size_t job_bytes, Error *error) {
    JobInputs inputs = job_inputs_largest_first(job);
    FOR_EACH (input, inputs) {
        size_t size = (*input)->bytes.size;
        bool must_move = job_bytes > JOB_MAX_BYTES && size > MOVE_MIN_BYTES;
        if (!must_move && !large_data_prefers(large, size))
            break;
        int r = large_data_move(large, job, *input, error);
        if (r < 0 && !large->settings->blob_store && !large->settings->url)
            return error_wrap(error, -EMSGSIZE,
                              "the job is over the limit of %s, and its inputs cannot move to "
                              "the blob store (see --blob-store)",
                              size_text(JOB_MAX_BYTES).text);
        if (r < 0)
            return r;
        job_bytes -= size - MOVE_MIN_BYTES;
    }
    return 0;
}

int large_data_pack(LargeData *large, Job *job, Buffer *encoded, Error *error) {
    encoded->size = 0;
    job_encode(job, encoded);
    if (encoded->size <= JOB_MAX_BYTES && !large_data_prefers(large, encoded->size))
        return 0;
    int r = move_largest(large, job, encoded->size, error);
    if (r < 0)
        return r;
    encoded->size = 0;
    job_encode(job, encoded);
    return job_check_size(encoded->size, error);
}
