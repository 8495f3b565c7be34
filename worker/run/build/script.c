#include "worker/run/build/script.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"

enum { MAX_QUOTED_BYTES = 200 };

Step script_step(StepKind kind, const Language *language, const char *script, const Limits *limits,
                 Arena *arena) {
    Step step = {kind, language, limits, .scratch_exec = true, .keep_scratch = true};
    const char *words[] = {"/bin/sh", "-ec", script, "sh"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        *LIST_ADD(arena, &step.argv) = words[i];
    Pairs *fixed = &step.variables.fixed;
    *LIST_ADD(arena, fixed) = (Pair){"OUT", JAIL_SCRATCH "/" SCRIPT_OUT};
    *LIST_ADD(arena, fixed) = (Pair){"HOOKS", JAIL_HOOKS};
    *LIST_ADD(arena, fixed) = (Pair){"PREPARED", JAIL_PACKAGES};
    *LIST_ADD(arena, fixed) =
        (Pair){"MEMORY_MB", arena_printf(arena, "%" PRId64, limits->memory_bytes.value / MIB)};
    *LIST_ADD(arena, &step.files) =
        (JailFile){.path = SCRIPT_OUT, .kind = JAIL_FILE_FOLDER, .writable = true};
    return step;
}

static bool speaks_of_error(Bytes line) {
    static const char *const signs[] = {"error", "undefined", "Error: ", "[ERROR]"};
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (memmem(line.data, line.size, signs[i], strlen(signs[i])))
            return true;
    return false;
}

/* The first line that speaks of an error, or else the first that is no heading. */
static Bytes find_complaint(Bytes text) {
    Bytes first = bytes_of("");
    for (size_t at = 0; at < text.size;) {
        const char *newline = memchr(text.data + at, '\n', text.size - at);
        Bytes line = {text.data + at,
                      newline ? (size_t)(newline - text.data) - at : text.size - at};
        if (speaks_of_error(line))
            return line;
        if (first.size == 0 && line.data[0] != '#')
            first = line;
        at += line.size + 1;
    }
    return first;
}

const char *script_complaint(Bytes errors, Arena *arena) {
    Bytes line = find_complaint(errors);
    if (line.size > MAX_QUOTED_BYTES)
        line.size = MAX_QUOTED_BYTES;
    AUTO(buffer_clear) Buffer quoted = {0};
    text_append_escaped(&quoted, line, "");
    return arena_bytes(arena, buffer_bytes(&quoted)).data;
}

void script_explain(const RunResult *build, Arena *texts, RunResult *verdict) {
    verdict->limits_hit = build->limits_hit;
    if (!status_is_verdict(build->status) || text_equal(build->reason, "total_timeout")) {
        run_result_set(texts, verdict, build->status, build->reason, "%s", build->message);
        return;
    }
    if (build->status != STATUS_FAILED) {
        run_result_set(texts, verdict, STATUS_BUILD_FAILED,
                       arena_printf(texts, "build_%s", build->reason), "%s", build->message);
        return;
    }
    const char *complaint = script_complaint(build->err.kept, texts);
    bool hit_limit =
        build->limits_hit.count > 0 && !text_equal(build->limits_hit.items[0], "output");
    if (hit_limit || !*complaint)
        run_result_set(texts, verdict, STATUS_BUILD_FAILED, "compile_error", "%s", build->message);
    else
        run_result_set(texts, verdict, STATUS_BUILD_FAILED, "compile_error",
                       "The code does not compile (%s); build.stderr has the details.", complaint);
}
