#include "common/model/result.h"

#include <stdarg.h>
#include <string.h>

#include "common/base/text.h"
#include "common/model/shape.h"

enum { MESSAGE_MAX_BYTES = 4096 };

static const char *echo(Arena *arena, const char *text, size_t max_bytes) {
    return text && strlen(text) <= max_bytes ? arena_text(arena, text) : NULL;
}

Result *result_new(const Job *job) {
    Result *result = xcalloc(1, sizeof *result);
    if (!job)
        return result;
    Arena *arena = &result->arena;
    result->id = echo(arena, job->id, JOB_MAX_NAME_BYTES);
    result->batch = echo(arena, job->batch, JOB_MAX_NAME_BYTES);
    result->session = echo(arena, job->session, JOB_MAX_NAME_BYTES);
    result->tenant = echo(arena, job->tenant, JOB_MAX_NAME_BYTES);
    result->replay_of = echo(arena, job->replay_of, JOB_MAX_PATH_BYTES);
    for (size_t i = 0; i < job->labels.count && i < JOB_MAX_LABELS; i++) {
        Pair label = {echo(arena, job->labels.items[i].name, JOB_MAX_NAME_BYTES),
                      echo(arena, job->labels.items[i].value, JOB_MAX_LABEL_BYTES)};
        if (label.name && label.value)
            *LIST_ADD(arena, &result->labels) = label;
    }
    result->runtime = job->runtime;
    result->job_sha256 = arena_text(arena, job_sha256(job).hex);
    return result;
}

Result *result_copy(const Result *result) {
    Result *copy = result_new(NULL);
    shape_copy(&result_shape, copy, result, &copy->arena);
    return copy;
}

void result_free(Result *result) {
    if (!result)
        return;
    arena_clear(&result->arena);
    free(result);
}

void run_result_set(Arena *arena, RunResult *run, Status status, const char *reason,
                    const char *format, ...) {
    char message[MESSAGE_MAX_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    run->status = status;
    run->fault = status_fault(status);
    run->reason = arena_text(arena, reason);
    run->message = arena_text(arena, message);
}

Fault status_fault(Status status) {
    switch (status) {
    case STATUS_ERROR:
        return FAULT_PLATFORM;
    case STATUS_REJECTED:
        return FAULT_REQUEST;
    case STATUS_OK:
    case STATUS_CANCELLED:
    case STATUS_SKIPPED:
        return FAULT_NONE;
    default:
        return FAULT_PROGRAM;
    }
}

bool status_is_verdict(Status status) {
    return status == STATUS_OK || status_fault(status) == FAULT_PROGRAM;
}
