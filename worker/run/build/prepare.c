#include "worker/run/build/prepare.h"

#include <inttypes.h>

#include "worker/run/build/script.h"

typedef struct Preparation {
    StepContext *context;
    const ProgramPlan *plan;
    const char *script;
    bool is_optional;
    RunResult run; /* Its reason stays NULL if the script did not have to run. */
} Preparation;

static int run_script(void *argument, Jail **out, Error *error) {
    Preparation *preparation = argument;
    StepContext *context = preparation->context;
    const Language *language = preparation->plan->language;
    RunResult *run = &preparation->run;
    Step step = script_step(STEP_LAYER, language, preparation->script,
                            &preparation->plan->prepare_limits, &context->arena);
    AUTO(jail_close) Jail *jail = step_run(context, &step, run);
    if (run->status == STATUS_OK) {
        *out = TAKE(jail);
        return 0;
    }
    if (!preparation->is_optional || !status_is_verdict(run->status))
        return error_set(error, -ENOEXEC, "%s", run->message);
    /* The empty layer spares every later job the attempt. */
    log_info("builds of %s in image %s will be slower, as its speed-up failed (%s): %s",
             language->name, context->plan->image, script_complaint(run->err.kept, &context->arena),
             run->message);
    return 0;
}

static int obtain(Preparation *preparation, bool waits, Layer **layer, Error *error) {
    StepContext *context = preparation->context;
    const Settings *settings = context->services->policy->settings;
    const Limits *limits = &preparation->plan->prepare_limits;
    Arena *arena = &context->arena;
    const char *key = arena_printf(arena, "prepare 2\n" HOOKS_SHA256 "\n%s\n%s",
                                   context->image->digest, preparation->script);
    FOR_EACH (variable, preparation->plan->language->env)
        key = arena_printf(arena, "%s\n%s=%s", key, variable->name, variable->value);
    if (preparation->is_optional) /* With more room, one that failed deserves another try. */
        key = arena_printf(arena, "%s\n%" PRId64 " %" PRId64 " %" PRId64 " %" PRId64, key,
                           limits->memory_bytes.value, limits->scratch_bytes.value,
                           limits->timeout_ms.value, settings->package_cache_bytes);
    LayerRecipe recipe = {.key = sha256_of(bytes_of(key)),
                          .build = run_script,
                          .folder = SCRIPT_OUT,
                          .cancel_fd = context->cancel_fd,
                          .context = preparation,
                          .never_waits = !waits,
                          .is_empty_if_too_large = preparation->is_optional};
    return layer_obtain(settings, &recipe, layer, error);
}

Layer *prepare_required(const ProgramPlan *plan, StepContext *context, RunResult *verdict) {
    Arena *texts = context->texts;
    Preparation preparation = {context, plan, plan->language->prepare};
    Layer *layer = NULL;
    Error error;
    int code = obtain(&preparation, true, &layer, &error);
    const RunResult *run = &preparation.run;
    if (code == -ECANCELED)
        run_result_set(texts, verdict, STATUS_CANCELLED, "cancelled", "The job was cancelled.");
    else if (code == -ENOEXEC && !status_is_verdict(run->status))
        run_result_set(texts, verdict, run->status, run->reason, "%s", run->message);
    else if (code == -ENOEXEC)
        run_result_set(texts, verdict, STATUS_REJECTED, "language_unavailable",
                       "Image %s could not be prepared for %s (%s): %s", context->plan->image,
                       plan->language->name, script_complaint(run->err.kept, texts), run->message);
    else if (code < 0)
        run_result_set(texts, verdict, STATUS_ERROR, "host_failed", "%s.", error.text);
    return layer;
}

Layer *prepare_speed_up(const ProgramPlan *plan, StepContext *context, bool waits) {
    Preparation preparation = {context, plan, plan->language->speed_up, .is_optional = true};
    Layer *layer = NULL;
    Error error;
    obtain(&preparation, waits, &layer, &error);
    return layer;
}
