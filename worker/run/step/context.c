#include "worker/run/step/context.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "common/base/io.h"
#include "common/store/image/pushed.h"

/* Once a job's cases have kept this much, far more than a result holds, the rest keep little. */
#define JOB_MAX_KEPT_BYTES (2 * RESULT_MAX_BYTES)
#define LITTLE_BYTES KIB

static BlobHold *hold_blobs(const RunServices *services) {
    const Settings *settings = services->policy->settings;
    return blob_hold_new(services->blob_store, settings->state_dir,
                         (uint64_t)settings->blob_cache_bytes);
}

bool context_open(StepContext *context, RunResult *run) {
    const Settings *settings = context->services->policy->settings;
    context->blobs = hold_blobs(context->services);
    Error error;
    int code = image_obtain(settings, context->blobs, context->plan->image, context->cancel_fd,
                            &context->image, &error);
    if (code == -ENOENT || code == -EINVAL)
        run_result_set(context->texts, run, STATUS_REJECTED, "unknown_image", "%s.", error.text);
    else if (code == -EBADMSG || code == -EFBIG)
        run_result_set(context->texts, run, STATUS_REJECTED, "image_unusable", "%s.", error.text);
    else if (code == -ECANCELED)
        run_result_set(context->texts, run, STATUS_CANCELLED, "cancelled",
                       "The job was cancelled.");
    else if (code < 0)
        run_result_set(context->texts, run, STATUS_ERROR, "image_failed", "%s.", error.text);
    return code >= 0;
}

void context_close(StepContext *context) {
    blob_hold_free(context->blobs);
    if (context->image)
        image_free(context->image);
    arena_clear(&context->arena);
}

void context_branch(StepContext *context, const StepContext *trunk, int cancel_fd, Arena *texts) {
    *context =
        (StepContext){trunk->services, trunk->plan,           cancel_fd,
                      texts,           .image = trunk->image, .blobs = hold_blobs(trunk->services)};
}

void context_close_branch(StepContext *context) {
    context->image = NULL;
    context_close(context);
}

bool context_is_cancelled(const StepContext *context) {
    return poll(&(struct pollfd){context->cancel_fd, POLLIN}, 1, 0) > 0;
}

bool context_keeps_little(int64_t output_kept) {
    return output_kept > JOB_MAX_KEPT_BYTES;
}

size_t context_output_limit(const StepContext *context, const Limits *limits) {
    int64_t limit = limits->output_bytes.value;
    return (size_t)(context_keeps_little(context->output_kept) ? MIN(limit, LITTLE_BYTES) : limit);
}

void context_fail_to_fetch(StepContext *context, const char *refusal, const Error *error,
                           RunResult *run) {
    run_result_set(context->texts, run, refusal ? STATUS_REJECTED : STATUS_ERROR,
                   refusal ? refusal : "blob_store_failed", "%s.", error->text);
}

int context_open_blob(StepContext *context, const char *digest, RunResult *run) {
    Error error;
    int fd = blob_hold_open(context->blobs, digest, &error);
    if (fd < 0)
        context_fail_to_fetch(context, blob_refusal(fd), &error, run);
    return fd < 0 ? -1 : fd;
}

int context_open_content(StepContext *context, Content content, RunResult *run) {
    if (content.blob)
        return context_open_blob(context, content.blob, run);
    /* Sealed, or the job could fill it with more than its scratch allows. */
    AUTO(close) int fd = memfd_create("stdin", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && fd_write_all(fd, content.bytes) == 0 && lseek(fd, 0, SEEK_SET) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) == 0)
        return fd_take(&fd);
    run_result_set(context->texts, run, STATUS_ERROR, "host_failed",
                   "The worker could not hold the job's input: %m.");
    return -1;
}
