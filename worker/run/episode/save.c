#include "worker/run/episode/save.h"

#include <poll.h>
#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/store/image/pushed.h"
#include "common/store/state.h"
#include "worker/run/episode/call.h"
#include "worker/run/episode/transfer.h"
#include "worker/run/files/mapping.h"

enum { CHUNK_BYTES = 64 * 1024 };

static int store_file(const Visit *visit, int fd, Blob *out, Error *error) {
    return blob_store_put_file(visit->premises->context->services->blob_store, fd, out, error);
}

/* An empty scratch leaves `out` as it is. */
static int save_scratch(const Visit *visit, Blob *out, Error *error) {
    AUTO(mapping_clear) Mapping entries = {0};
    if (mapping_open(&entries, visit->data_fd) < 0)
        return error_errno(error, "cannot read scratch back");
    if (entries.bytes.size == 0)
        return 0;
    AUTO(close) int fd = visit_make_file(visit, error);
    AUTO(hasher_free) Hasher *hasher = hasher_new();
    json_auto_t *skipped = json_array();
    TransferReport report = {skipped, hasher, .keeps_any_link = true};
    int code = fd < 0 ? fd
                      : transfer_to_tar(entries.bytes, visit->premises->context->plan->secrets, fd,
                                        report, error);
    const char *path = json_string_value(json_object_get(json_array_get(skipped, 0), "path"));
    if (path)
        return error_set(error, -EACCES, JAIL_SCRATCH "/%.200s holds a secret", path);
    return code < 0 ? code : store_file(visit, fd, out, error);
}

static int await(const Visit *visit, int fd, Error *error) {
    struct pollfd fds[] = {{fd, POLLIN}, {visit->premises->context->cancel_fd, POLLIN}};
    int64_t left_ms = visit->started_ms + visit->timeout_ms - clock_steady_ms();
    if (left_ms <= 0 ||
        TEMP_FAILURE_RETRY(poll(fds, COUNT_OF(fds), (int)MIN(left_ms, INT_MAX))) <= 0)
        return error_set(error, -ETIMEDOUT, "it took over %s",
                         duration_text(visit->timeout_ms).text);
    return fds[1].revents ? error_set(error, -ECANCELED, "the episode was cancelled") : 0;
}

static int copy_changes(const Visit *visit, const JailSave *save, int fd, Error *error) {
    int64_t most_bytes = visit->premises->context->services->policy->settings->max_image_bytes;
    AUTO(free) char *chunk = xcalloc(1, CHUNK_BYTES);
    for (int64_t size = 1, total = 0; size > 0; total += size) {
        int code = await(visit, save->data, error);
        if (code < 0)
            return code;
        if (total > most_bytes)
            return error_set(error, -EFBIG,
                             "the changes are over the worker's max-image-size of %s",
                             size_text(most_bytes).text);
        size = read(save->data, chunk, CHUNK_BYTES);
        if (size < 0 || (errno = -fd_write_all(fd, (Bytes){chunk, (size_t)size})))
            return error_errno(error, "cannot hold the changes");
    }
    /* What the jail's own processes do can make it fail, so that is not the platform's fault. */
    return await(visit, save->socket, error) ?: jail_save_check(save, error) < 0 ? -EBADMSG : 0;
}

static int save_root(const Visit *visit, Blob *out, Error *error) {
    AUTO(close) int fd = visit_make_file(visit, error);
    JailSave save = {-1, -1};
    int code = fd < 0 ? fd : jail_save_start(visit->premises->jail, &save, error) ?: copy_changes(visit, &save, fd, error);
    fd_close(&save.data);
    fd_close(&save.socket);
    if (code < 0)
        return code;
    AUTO(mapping_clear) Mapping layer = {0};
    if (mapping_open(&layer, fd) < 0)
        return error_errno(error, "cannot read the changes back");
    if (transfer_holds_secret(visit->premises->context->plan->secrets, layer.bytes))
        return error_set(error, -EACCES, "a file outside " JAIL_SCRATCH " holds a secret");
    return store_file(visit, fd, out, error);
}

int visit_save(const Visit *visit, Blob *image, Error *error) {
    const StepContext *context = visit->premises->context;
    Blob scratch = {0}, layer = {0};
    int code = save_scratch(visit, &scratch, error);
    if (code == 0 && visit->premises->job->writable_root)
        code = save_root(visit, &layer, error);
    AUTO(free)
    char *folder = state_cache_dir(context->services->policy->settings->state_dir, geteuid());
    return code < 0 ? code
                    : image_derive(context->services->blob_store, context->image,
                                   layer.size ? layer.digest : NULL,
                                   scratch.size ? scratch.digest : NULL, folder, image, error);
}
