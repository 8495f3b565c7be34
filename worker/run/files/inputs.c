#include "worker/run/files/inputs.h"

bool inputs_add_files(StepContext *context, JobFiles given, JailFiles *files, RunResult *run) {
    FOR_EACH (each, given) {
        JailFile file = {.path = each->path,
                         .content = each->content.bytes,
                         .executable = each->executable,
                         .writable = each->writable};
        if (each->content.blob) {
            AUTO(close) int fd = context_open_blob(context, each->content.blob, run);
            if (fd < 0)
                return false;
            file.kind = JAIL_FILE_BLOB;
            file.content = bytes_of(digest_hex(each->content.blob));
        }
        *LIST_ADD(&context->arena, files) = file;
    }
    return true;
}

bool inputs_add_snapshot(StepContext *context, const char *digest, JailFiles *files,
                         Mapping *restored, RunResult *run) {
    Error error;
    int code = snapshot_restore(context->blobs, digest, (uint64_t)context->plan->files_bytes,
                                &context->arena, files, restored, &error);
    if (code < 0)
        context_fail_to_fetch(context, snapshot_refusal(code), &error, run);
    return code >= 0;
}

bool inputs_read(StepContext *context, Content content, Mapping *mapping, Bytes *bytes,
                 RunResult *run) {
    *bytes = content.bytes;
    if (!content.blob)
        return true;
    AUTO(close) int fd = context_open_blob(context, content.blob, run);
    if (fd < 0)
        return false;
    if (mapping_open(mapping, fd) < 0) {
        run_result_set(context->texts, run, STATUS_ERROR, "host_failed",
                       "The worker could not read a blob: %m.");
        return false;
    }
    *bytes = mapping->bytes;
    return true;
}
