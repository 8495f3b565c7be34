#include "worker/run/step/environment.h"

#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

/* What a runtime needs beside its heap: code, stacks, and the collector's own tables. */
#define LEAST_RUNTIME_BYTES (40 * MIB)
/* Below a runtime's own stack limit, so that it can report an overflow rather than crash. */
#define STACK_MARGIN_BYTES (256 * KIB)
#define MOST_YOUNG_BYTES (16 * MIB)
#define JAVA_MOST_STACK_BYTES GIB
#define GVISOR_MOST_STACK_BYTES (128 * MIB)

/* These libraries may count the host's CPUs by means that a jail does not answer for. */
static const char *const thread_count_variables[] = {
    "OMP_NUM_THREADS",   "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS",  "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS", "GOMAXPROCS",           "PYTHON_CPU_COUNT",
};

Pairs environment_placeholders(const StepContext *context, const Limits *limits, Arena *arena) {
    int64_t memory = limits->memory_bytes.value;
    int64_t heap = MAX(memory - MAX(memory / 16, LEAST_RUNTIME_BYTES), memory / 2);
    int64_t most_stack =
        context->plan->runtime == RUNTIME_GVISOR ? GVISOR_MOST_STACK_BYTES : JAVA_MOST_STACK_BYTES;
    int64_t stack = MIN(limits->stack_bytes.value, most_stack) - STACK_MARGIN_BYTES;
    const Pair all[] = {
        {"cpus", arena_printf(arena, "%d", (int)ceil(limits->cpus.value))},
        {"memory_mb", arena_printf(arena, "%" PRId64, memory / MIB)},
        {"heap_mb", arena_printf(arena, "%" PRId64, MAX(heap / MIB, 1))},
        {"young_mb",
         arena_printf(arena, "%" PRId64, MAX(MIN(memory / 32, MOST_YOUNG_BYTES) / MIB, 1))},
        {"stack_kb", arena_printf(arena, "%" PRId64, stack / KIB)},
        {"hooks", JAIL_HOOKS},
    };
    Pairs values = {0};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        *LIST_ADD(arena, &values) = all[i];
    return values;
}

typedef struct Environment {
    json_t *values; /* A map that keeps its order. */
    Pairs placeholders;
    Arena *arena;
} Environment;

static void set(Environment *environment, const char *name, const char *value) {
    json_object_set_new_nocheck(environment->values, name, json_string_nocheck(value));
}

static void set_all(Environment *environment, Pairs variables) {
    FOR_EACH (variable, variables)
        set(environment, variable->name, variable->value);
}

static Pairs filled(const Environment *environment, Pairs variables) {
    Pairs out = {0};
    FOR_EACH (variable, variables)
        *LIST_ADD(environment->arena, &out) =
            (Pair){variable->name,
                   language_fill(variable->value, environment->placeholders, environment->arena)};
    return out;
}

static void prepend_all(Environment *environment, Pairs paths) {
    FOR_EACH (path, paths) {
        const char *rest = json_string_value(json_object_get(environment->values, path->name));
        set(environment, path->name,
            rest && *rest ? arena_printf(environment->arena, "%s:%s", path->value, rest)
                          : path->value);
    }
}

/* `variables` is NULL for the shared part alone. */
Strings environment_of(const StepContext *context, const Language *language, const Limits *limits,
                       const Variables *variables, Arena *arena) {
    json_auto_t *values = json_object();
    Environment environment = {values, environment_placeholders(context, limits, arena), arena};
    set(&environment, "PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    set(&environment, "LANG", "C.UTF-8");
    for (size_t i = 0; i < COUNT_OF(thread_count_variables); i++)
        set(&environment, thread_count_variables[i], pairs_find(environment.placeholders, "cpus"));
    FOR_EACH (each, context->services->policy->languages.all)
        if (variables || each == language)
            set_all(&environment, filled(&environment, each->runtime_env));
    set_all(&environment, context->image->env);

    /* An image's own values for these would name a user and folders that a job does not have. */
    set(&environment, "HOME", JAIL_HOME);
    set(&environment, "USER", JAIL_USER);
    if (variables && variables->has_own_user) {
        json_object_del(values, "HOME");
        json_object_del(values, "USER");
    }
    set(&environment, "TMPDIR", "/tmp");
    if (language)
        set_all(&environment, filled(&environment, language->env));
    if (variables) {
        set_all(&environment, variables->offered);
        set_all(&environment, variables->chosen);
        prepend_all(&environment, variables->search_paths);
    }
    if (language)
        prepend_all(&environment, filled(&environment, language->search_paths));
    if (variables)
        set_all(&environment, variables->fixed);

    Strings strings = {0};
    const char *name;
    json_t *value;
    json_object_foreach (values, name, value)
        *LIST_ADD(arena, &strings) = arena_printf(arena, "%s=%s", name, json_string_value(value));
    return strings;
}

Strings environment_shared(const StepContext *context, const Language *language,
                           const Limits *limits, Arena *arena) {
    return environment_of(context, language, limits, NULL, arena);
}
