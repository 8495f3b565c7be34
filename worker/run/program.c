#include "worker/run/program.h"

#include <string.h>

#include "common/base/text.h"
#include "worker/run/build/prepare.h"
#include "worker/run/build/script.h"

enum { SHELL_NOT_FOUND = 127 };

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

/* A script has the job's files and variables, but neither its secrets nor its network. */
static Step step_on_source(const Program *program, const char *script, const Limits *limits,
                           Arena *arena) {
    Step step = script_step(STEP_BUILD, program->plan->language, script, limits, arena);
    Pairs fixed = step.variables.fixed;
    *LIST_ADD(arena, &fixed) = (Pair){"SOURCE", program->code_file};
    step.variables = program->variables;
    step.variables.fixed = fixed;
    FOR_EACH (word, program->build_args)
        *LIST_ADD(arena, &step.argv) = *word;
    FOR_EACH (file, program->files)
        if (!lies_at(file, SCRIPT_OUT))
            *LIST_ADD(arena, &step.files) = *file;
    return step;
}

static bool met_limit(const RunResult *run) {
    return run->limits_hit.count > (strings_contain(run->limits_hit, "output") ? 1 : 0);
}

typedef struct Compilation {
    const Program *program;
    StepContext *context;
    Step step;
    Layer *speed_up; /* NULL while another job is making it. */
} Compilation;

static Jail *run_build(const Compilation *compilation, RunResult *report) {
    Step step = compilation->step;
    if (compilation->speed_up)
        step.layer = layer_hex(compilation->speed_up);
    *report = (RunResult){0};
    return step_run(compilation->context, &step, report);
}

/* A lockfile's packages take its place. */
static bool wants_speed_up(const Compilation *compilation) {
    return compilation->step.language->speed_up && !compilation->step.layer;
}

/* A build goes ahead while another job makes the speed-up, but no verdict may depend on that. */
static Jail *compile(void *argument, RunResult *report) {
    Compilation *compilation = argument;
    StepContext *context = compilation->context;
    int64_t spent_ms = context->spent_ms;
    AUTO(jail_close) Jail *jail = run_build(compilation, report);
    if (compilation->speed_up || !wants_speed_up(compilation))
        return TAKE(jail);
    context->spent_ms = spent_ms;
    if (report->status == STATUS_OK || !met_limit(report))
        return TAKE(jail);
    if (jail)
        jail_close(TAKE(jail));
    if (!(compilation->speed_up = prepare_speed_up(compilation->program->plan, context, true)))
        return NULL;
    return run_build(compilation, report);
}

/* Code that runs while it is built can exit as the shell does, so ask again with no code. */
static bool lacks_compiler(const Compilation *compilation, const RunResult *build) {
    if (long_or(build->exit_code, 0) != SHELL_NOT_FOUND)
        return false;
    StepContext *context = compilation->context;
    const ProgramPlan *plan = compilation->program->plan;
    Program empty = {plan, bytes_of(""), .variables = compilation->program->variables};
    program_add_code(&empty, context);
    Step step = step_on_source(&empty, plan->language->build, &plan->build_limits, &context->arena);
    step.layer = compilation->step.layer;
    RunResult run = {0};
    AUTO(jail_close) Jail *jail = step_run(context, &step, &run);
    return long_or(run.exit_code, 0) == SHELL_NOT_FOUND;
}

bool program_build(Program *program, StepContext *context, RunResult **build, RunResult *verdict) {
    const ProgramPlan *plan = program->plan;
    const Language *language = plan->language;
    if (!language || !language->build)
        return true;
    AUTO(layer_free) Layer *prepared = NULL;
    if (language->prepare && !(prepared = prepare_required(plan, context, verdict)))
        return false;
    AUTO(arena_clear) Arena arena = {0};
    Compilation compilation = {
        program, context, step_on_source(program, language->build, &plan->build_limits, &arena)};
    if (prepared || program->packages)
        compilation.step.layer = layer_hex(prepared ?: program->packages);
    if (wants_speed_up(&compilation))
        compilation.speed_up = prepare_speed_up(plan, context, false);

    RunResult *report = *build = arena_alloc(context->texts, 1, sizeof *report);
    BuildRecipe recipe = {&compilation.step, program->tenant, compile, &compilation};
    built_obtain(&program->built, context, &recipe, report);
    layer_free(compilation.speed_up);
    if (report->status == STATUS_OK)
        return true;
    built_clear(&program->built);
    if (lacks_compiler(&compilation, report))
        run_result_set(context->texts, report, STATUS_REJECTED, "language_unavailable",
                       "Image %s lacks the compiler for %s; choose an image that has it.",
                       context->plan->image, language->name);
    script_explain(report, context->texts, verdict);
    return false;
}

bool program_check_syntax(const Program *program, StepContext *context, const RunResult *first_case,
                          RunResult **build, RunResult *verdict) {
    const ProgramPlan *plan = program->plan;
    if (first_case->status != STATUS_FAILED || !plan->language || !plan->language->check)
        return true;
    AUTO(arena_clear) Arena arena = {0};
    Step step = step_on_source(program, plan->language->check, &plan->limits, &arena);
    step.keep_scratch = false;
    step.layer = program->packages ? layer_hex(program->packages) : NULL;
    RunResult report = {0};
    AUTO(jail_close) Jail *jail = step_run(context, &step, &report);
    if (report.status != STATUS_FAILED || long_or(report.exit_code, 0) != 1 || met_limit(&report))
        return true;
    *build = arena_alloc(context->texts, 1, sizeof report);
    **build = report;
    script_explain(&report, context->texts, verdict);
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
                 .user = program->user,
                 .workdir = program->workdir,
                 .layer = program->packages ? layer_hex(program->packages) : NULL};
    built_show(&program->built, &step);
    if (language) {
        Pairs values = environment_placeholders(context, limits, arena);
        *LIST_ADD(arena, &values) =
            (Pair){"file", arena_printf(arena, "%s%s", program->workdir ? JAIL_SCRATCH "/" : "",
                                        program->code_file)};
        *LIST_ADD(arena, &values) = (Pair){"build", JAIL_BUILD "/" SCRIPT_OUT};
        *LIST_ADD(arena, &values) = (Pair){"entry_point", program->entry_point};
        Strings command = program->entry_point ? language->call : language->run;
        FOR_EACH (word, command)
            *LIST_ADD(arena, &step.argv) = language_fill(*word, values, arena);
    }
    FOR_EACH (word, program->argv)
        *LIST_ADD(arena, &step.argv) = *word;
    FOR_EACH (word, args)
        *LIST_ADD(arena, &step.argv) = *word;
    return step;
}

void program_clear(Program *program) {
    built_clear(&program->built);
    layer_free(TAKE(program->packages));
}
