#include "worker/run/program.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"

#define BUILD_FOLDER ".build"

enum { MAX_QUOTED_BYTES = 200, SHELL_NOT_FOUND = 127 };

static bool lies_at(const JailFile *file, const char *name) {
    return text_starts_with(file->path, name) && strchr("/", file->path[strlen(name)]);
}

static bool name_is_taken(JailFiles files, const char *name) {
    FOR_EACH (file, files)
        if (lies_at(file, name))
            return true;
    return false;
}

/* The code gives way to a file of the same name, which it may well mean to import. */
void program_add_code(Program *program, StepContext *context) {
    const Language *language = program->plan->language;
    if (!language)
        return;
    const char *name = language->file;
    for (int n = 1; name_is_taken(program->files, name); n++)
        name = arena_printf(&context->arena, "job%d_%s", n, language->file);
    program->code_file = name;
    *LIST_ADD(&context->arena, &program->files) =
        (JailFile){.path = name, .content = program->code, .writable = true};
}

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

static void explain_failure(const RunResult *build, Arena *texts, RunResult *verdict) {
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
    const char *complaint = first_complaint(build->err.kept, texts);
    bool hit_limit =
        build->limits_hit.count > 0 && !text_equal(build->limits_hit.items[0], "output");
    if (hit_limit || !*complaint)
        run_result_set(texts, verdict, STATUS_BUILD_FAILED, "compile_error", "%s", build->message);
    else
        run_result_set(texts, verdict, STATUS_BUILD_FAILED, "compile_error",
                       "The code does not compile (%s); build.stderr has the details.", complaint);
}

/* A step that runs one of the language's scripts, with an empty folder for what it makes. */
static Step script_step(StepKind kind, const Language *language, const char *script,
                        const Limits *limits, Arena *arena) {
    Step step = {kind, language, limits, .scratch_exec = true, .keep_scratch = true};
    *LIST_ADD(arena, &step.argv) = "/bin/sh";
    *LIST_ADD(arena, &step.argv) = "-ec";
    *LIST_ADD(arena, &step.argv) = script;
    *LIST_ADD(arena, &step.variables.fixed) = (Pair){"OUT", JAIL_SCRATCH "/" BUILD_FOLDER};
    *LIST_ADD(arena, &step.variables.fixed) = (Pair){"HOOKS", JAIL_HOOKS};
    *LIST_ADD(arena, &step.files) =
        (JailFile){.path = BUILD_FOLDER, .kind = JAIL_FILE_FOLDER, .writable = true};
    return step;
}

typedef struct Preparation {
    StepContext *context;
    const ProgramPlan *plan;
    RunResult run; /* Its reason stays NULL if the script did not have to run. */
} Preparation;

static int run_prepare_script(void *argument, Jail **out, Error *error) {
    Preparation *preparation = argument;
    const ProgramPlan *plan = preparation->plan;
    Step step = script_step(STEP_LAYER, plan->language, plan->language->prepare,
                            &plan->prepare_limits, &preparation->context->arena);
    AUTO(jail_close) Jail *jail = step_run(preparation->context, &step, &preparation->run);
    if (preparation->run.status != STATUS_OK)
        return error_set(error, -ENOEXEC, "%s", preparation->run.message);
    *out = TAKE(jail);
    return 0;
}

/* What all builds in this language and image share. No job's code has a hand in making it. */
static Layer *prepare(const ProgramPlan *plan, StepContext *context, RunResult *verdict) {
    const Language *language = plan->language;
    Arena *arena = &context->arena, *texts = context->texts;
    Preparation preparation = {context, plan};
    const char *key =
        arena_printf(arena, "prepare 1\n%s\n%s", context->image->digest, language->prepare);
    FOR_EACH (variable, language->env)
        key = arena_printf(arena, "%s\n%s=%s", key, variable->name, variable->value);
    LayerRecipe recipe = {.key = sha256_of(bytes_of(key)),
                          .build = run_prepare_script,
                          .folder = BUILD_FOLDER,
                          .cancel_fd = context->cancel_fd,
                          .context = &preparation};
    Layer *layer = NULL;
    Error error;
    int code = layer_obtain(context->services->policy->settings, &recipe, &layer, &error);
    const RunResult *run = &preparation.run;
    if (code == -ECANCELED)
        run_result_set(texts, verdict, STATUS_CANCELLED, "cancelled", "The job was cancelled.");
    else if (code == -ENOEXEC && !status_is_verdict(run->status))
        run_result_set(texts, verdict, run->status, run->reason, "%s", run->message);
    else if (code == -ENOEXEC)
        run_result_set(texts, verdict, STATUS_REJECTED, "language_unavailable",
                       "Image %s could not be prepared for %s (%s): %s", context->plan->image,
                       language->name, first_complaint(run->err.kept, arena), run->message);
    else if (code < 0)
        run_result_set(texts, verdict, STATUS_ERROR, "host_failed", "%s.", error.text);
    return layer;
}

/* A build has the job's variables, but neither its secrets nor its network. */
static Jail *run_build_script(const Program *program, StepContext *context, const Layer *layer,
                              RunResult *run) {
    AUTO(arena_clear) Arena arena = {0};
    const ProgramPlan *plan = program->plan;
    Step step =
        script_step(STEP_BUILD, plan->language, plan->language->build, &plan->build_limits, &arena);
    Pairs fixed = step.variables.fixed;
    *LIST_ADD(&arena, &fixed) = (Pair){"SOURCE", program->code_file};
    *LIST_ADD(&arena, &fixed) = (Pair){"PREPARED", JAIL_PACKAGES};
    *LIST_ADD(&arena, &fixed) = (Pair){
        "MEMORY_MB", arena_printf(&arena, "%" PRId64, plan->build_limits.memory_bytes.value / MIB)};
    step.variables = program->variables;
    step.variables.fixed = fixed;
    step.layer = layer ? layer_hex(layer) : NULL;
    FOR_EACH (file, program->files)
        if (!lies_at(file, BUILD_FOLDER))
            *LIST_ADD(&arena, &step.files) = *file;
    return step_run(context, &step, run);
}

/* Code that runs while it is built can exit as the shell does, so ask again with no code. */
static bool lacks_compiler(const Program *program, StepContext *context, const Layer *layer,
                           const RunResult *build) {
    if (long_or(build->exit_code, 0) != SHELL_NOT_FOUND)
        return false;
    Program empty = {program->plan, bytes_of(""), .variables = program->variables};
    program_add_code(&empty, context);
    RunResult run = {0};
    AUTO(jail_close) Jail *jail = run_build_script(&empty, context, layer, &run);
    return long_or(run.exit_code, 0) == SHELL_NOT_FOUND;
}

bool program_build(Program *program, StepContext *context, RunResult **build, RunResult *verdict) {
    const Language *language = program->plan->language;
    if (!language || !language->build)
        return true;
    AUTO(layer_free) Layer *prepared = NULL;
    if (language->prepare && !(prepared = prepare(program->plan, context, verdict)))
        return false;
    const Layer *layer = prepared ? prepared : program->packages;
    RunResult *run = *build = arena_alloc(context->texts, 1, sizeof *run);
    AUTO(jail_close) Jail *jail = run_build_script(program, context, layer, run);
    if (run->status == STATUS_OK) {
        program->build = TAKE(jail);
        return true;
    }
    if (jail)
        jail_close(TAKE(jail));
    if (lacks_compiler(program, context, layer, run))
        run_result_set(context->texts, run, STATUS_REJECTED, "language_unavailable",
                       "Image %s lacks the compiler for %s; choose an image that has it.",
                       context->plan->image, language->name);
    explain_failure(run, context->texts, verdict);
    return false;
}

Step program_step(const Program *program, const StepContext *context, const Limits *limits,
                  Strings args, Arena *arena) {
    const Language *language = program->plan->language;
    Step step = {STEP_PROGRAM,
                 language,
                 limits,
                 .variables = program->variables,
                 .files = program->files,
                 .build = program->build,
                 .layer = program->packages ? layer_hex(program->packages) : NULL};
    if (language) {
        Pairs values = environment_placeholders(context, limits, arena);
        *LIST_ADD(arena, &values) = (Pair){"file", program->code_file};
        *LIST_ADD(arena, &values) = (Pair){"build", JAIL_BUILD "/" BUILD_FOLDER};
        FOR_EACH (word, language->run)
            *LIST_ADD(arena, &step.argv) = language_fill(*word, values, arena);
    }
    FOR_EACH (word, program->argv)
        *LIST_ADD(arena, &step.argv) = *word;
    FOR_EACH (word, args)
        *LIST_ADD(arena, &step.argv) = *word;
    return step;
}

void program_clear(Program *program) {
    if (program->build)
        jail_close(TAKE(program->build));
    layer_free(TAKE(program->packages));
}
