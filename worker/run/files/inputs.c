#include "worker/run/files/inputs.h"

#include "common/base/text.h"

static bool add_files(StepContext *context, JobFiles given, JailFiles *files, Arena *arena,
                      RunResult *run) {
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
        *LIST_ADD(arena, files) = file;
    }
    return true;
}

bool inputs_add_files(StepContext *context, JobFiles given, JailFiles *files, RunResult *run) {
    return add_files(context, given, files, &context->arena, run);
}

bool inputs_lay_over(StepContext *context, JobFiles given, const char *spared, JailFiles *files,
                     Arena *arena, RunResult *run) {
    json_auto_t *replaced = json_object();
    FOR_EACH (file, given)
        json_object_set_new_nocheck(replaced, file->path, json_true());
    JailFiles under = *files;
    *files = (JailFiles){0};
    FOR_EACH (file, under)
        if (!json_object_get(replaced, file->path) || text_equal(file->path, spared))
            *LIST_ADD(arena, files) = *file;
    return add_files(context, given, files, arena, run);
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
