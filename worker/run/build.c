#include "worker/run/build.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/run/step.h"

enum { MAX_QUOTED_BYTES = 200 };

/* The first line that speaks of an error, or else the first that is no heading. May be empty. */
static Bytes first_complaint(Bytes text) {
    Bytes first = bytes_of("");
    for (size_t at = 0; at < text.size;) {
        const char *newline = memchr(text.data + at, '\n', text.size - at);
        Bytes line = {text.data + at, newline ? (size_t)(newline - text.data) - at : text.size - at};
        if (memmem(line.data, line.size, "error", 5) || memmem(line.data, line.size, "undefined", 9))
            return line;
        if (first.size == 0 && line.data[0] != '#')
            first = line;
        at += line.size + 1;
    }
    return first;
}

static void explain_failure(Result *result) {
    const RunResult *build = result->build;
    result->run.limits_hit = build->limits_hit;
    if (!status_is_verdict(build->status) || text_equal(build->reason, "total_timeout")) {
        result_set(result, build->status, build->reason, "%s", build->message);
        return;
    }
    if (build->status != STATUS_FAILED) {
        result_set(result, STATUS_BUILD_FAILED,
                   arena_printf(&result->arena, "build_%s", build->reason), "%s", build->message);
        return;
    }
    Bytes complaint = first_complaint(build->err.kept.size > 0 ? build->err.kept : build->out.kept);
    if (complaint.size > MAX_QUOTED_BYTES)
        complaint.size = MAX_QUOTED_BYTES;
    AUTO(buffer_clear) Buffer quoted = {0};
    text_append_escaped(&quoted, complaint, "");
    bool hit_limit = build->limits_hit.count > 0 && !text_equal(build->limits_hit.items[0], "output");
    if (hit_limit || quoted.size == 0)
        result_set(result, STATUS_BUILD_FAILED, "compile_error", "%s", build->message);
    else
        result_set(result, STATUS_BUILD_FAILED, "compile_error",
                   "The code does not compile (%s); build.stderr has the details.", quoted.data);
}

bool build_run(Task *task) {
    Arena *arena = &task->arena;
    Result *result = task->result;
    const char *argv[] = {"/bin/sh", "-ec", task->plan.language->build};
    Pair env[] = {
        {"SOURCE", task->code_file},
        {"OUT", JAIL_SCRATCH "/" BUILD_FOLDER},
        {"PREPARED", JAIL_PACKAGES},
        {"MEMORY_MB",
         arena_printf(arena, "%" PRId64, task->plan.build_limits.memory_bytes.value / MIB)},
    };
    Step step = {.is_build = true,
                 .argv = {argv, COUNT_OF(argv)},
                 .env = {env, COUNT_OF(env)},
                 .layer = task->layer,
                 .keep_scratch = true};
    FOR_EACH (file, task->files)
        if (!text_equal(file->path, BUILD_FOLDER) && !text_starts_with(file->path, BUILD_FOLDER "/"))
            *LIST_ADD(arena, &step.files) = *file;
    *LIST_ADD(arena, &step.files) =
        (JailFile){.path = BUILD_FOLDER, .kind = JAIL_FILE_FOLDER, .writable = true};

    result->build = arena_alloc(&result->arena, 1, sizeof *result->build);
    AUTO(jail_free) Jail *jail = step_run(task, &step, result->build);
    if (result->build->status != STATUS_OK) {
        explain_failure(result);
        return false;
    }
    task->build = TAKE(jail);
    return true;
}
