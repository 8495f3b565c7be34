#include "worker/run/step/build.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/run/step/step.h"

enum { MAX_QUOTED_BYTES = 200 };

/* The first line that speaks of an error, or else the first that is no heading. May be empty. */
static Bytes find_complaint(Bytes text) {
    Bytes first = bytes_of("");
    for (size_t at = 0; at < text.size;) {
        const char *newline = memchr(text.data + at, '\n', text.size - at);
        Bytes line = {text.data + at,
                      newline ? (size_t)(newline - text.data) - at : text.size - at};
        if (memmem(line.data, line.size, "error", 5) ||
            memmem(line.data, line.size, "undefined", 9))
            return line;
        if (first.size == 0 && line.data[0] != '#')
            first = line;
        at += line.size + 1;
    }
    return first;
}

static const char *first_complaint(Bytes text, Arena *arena) {
    Bytes line = find_complaint(text);
    if (line.size > MAX_QUOTED_BYTES)
        line.size = MAX_QUOTED_BYTES;
    AUTO(buffer_clear) Buffer quoted = {0};
    text_append_escaped(&quoted, line, "");
    return arena_bytes(arena, buffer_bytes(&quoted)).data;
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
    const char *complaint = first_complaint(build->err.kept, &result->arena);
    bool hit_limit =
        build->limits_hit.count > 0 && !text_equal(build->limits_hit.items[0], "output");
    if (hit_limit || !*complaint)
        result_set(result, STATUS_BUILD_FAILED, "compile_error", "%s", build->message);
    else
        result_set(result, STATUS_BUILD_FAILED, "compile_error",
                   "The code does not compile (%s); build.stderr has the details.", complaint);
}

static JailFile output_folder(void) {
    return (JailFile){.path = BUILD_FOLDER, .kind = JAIL_FILE_FOLDER, .writable = true};
}

typedef struct Preparation {
    Task *task;
    RunResult run; /* Its reason stays NULL if the script did not have to run. */
} Preparation;

static int run_prepare_script(void *context, Jail **out, Error *error) {
    Preparation *preparation = context;
    Task *task = preparation->task;
    const char *argv[] = {"/bin/sh", "-ec", task->plan.language->prepare};
    Pair variable = {"OUT", JAIL_SCRATCH "/" BUILD_FOLDER};
    JailFile folder = output_folder();
    Step step = {.kind = STEP_LAYER,
                 .limits = &task->plan.prepare_limits,
                 .argv = {argv, COUNT_OF(argv)},
                 .env = {&variable, 1},
                 .files = {&folder, 1},
                 .keep_scratch = true};
    AUTO(jail_free) Jail *jail = step_run(task, &step, &preparation->run);
    if (preparation->run.status != STATUS_OK)
        return error_set(error, -ENOEXEC, "%s", preparation->run.message);
    *out = TAKE(jail);
    return 0;
}

static bool preparation_is_cancelled(void *context) {
    return task_is_cancelled(((Preparation *)context)->task);
}

/* What all builds in this language and image share. No job's code has a hand in making it. */
static Layer *prepare(Task *task) {
    const Language *language = task->plan.language;
    Result *result = task->result;
    Preparation preparation = {.task = task};
    const char *key =
        arena_printf(&task->arena, "prepare 1\n%s\n%s", task->image->digest, language->prepare);
    FOR_EACH (variable, language->env)
        key = arena_printf(&task->arena, "%s\n%s=%s", key, variable->name, variable->value);
    LayerRecipe recipe = {.key = sha256_of(bytes_of(key)),
                          .build = run_prepare_script,
                          .folder = BUILD_FOLDER,
                          .is_cancelled = preparation_is_cancelled,
                          .context = &preparation};
    Layer *layer = NULL;
    Error error;
    int code = layer_obtain(task->host->policy.settings, &recipe, &layer, &error);
    const RunResult *run = &preparation.run;
    if (code == -ECANCELED)
        result_set(result, STATUS_CANCELLED, "cancelled", "The job was cancelled.");
    else if (code == -ENOEXEC && !status_is_verdict(run->status))
        result_set(result, run->status, run->reason, "%s", run->message);
    else if (code == -ENOEXEC)
        result_set(result, STATUS_REJECTED, "language_unavailable",
                   "Image %s could not be prepared for %s (%s): %s", task->plan.image,
                   language->name, first_complaint(run->err.kept, &task->arena), run->message);
    else if (code < 0)
        result_set(result, STATUS_ERROR, "host_failed", "%s.", error.text);
    return layer;
}

bool build_run(Task *task) {
    Arena *arena = &task->arena;
    Result *result = task->result;
    AUTO(layer_free) Layer *prepared = NULL;
    if (task->plan.language->prepare && !(prepared = prepare(task)))
        return false;
    const Layer *layer = prepared ? prepared : task->packages;
    const char *argv[] = {"/bin/sh", "-ec", task->plan.language->build};
    Pair env[] = {
        {"SOURCE", task->code_file},
        {"OUT", JAIL_SCRATCH "/" BUILD_FOLDER},
        {"PREPARED", JAIL_PACKAGES},
        {"MEMORY_MB",
         arena_printf(arena, "%" PRId64, task->plan.build_limits.memory_bytes.value / MIB)},
    };
    Step step = {.kind = STEP_BUILD,
                 .limits = &task->plan.build_limits,
                 .argv = {argv, COUNT_OF(argv)},
                 .env = {env, COUNT_OF(env)},
                 .layer = layer ? layer_hex(layer) : NULL,
                 .keep_scratch = true};
    FOR_EACH (file, task->files)
        if (!text_equal(file->path, BUILD_FOLDER) &&
            !text_starts_with(file->path, BUILD_FOLDER "/"))
            *LIST_ADD(arena, &step.files) = *file;
    *LIST_ADD(arena, &step.files) = output_folder();

    result->build = arena_alloc(&result->arena, 1, sizeof *result->build);
    AUTO(jail_free) Jail *jail = step_run(task, &step, result->build);
    if (result->build->status != STATUS_OK) {
        explain_failure(result);
        return false;
    }
    task->build = TAKE(jail);
    return true;
}
