#include "worker/run/plan/plan.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/text.h"
#include "worker/run/plan/limits.h"

#define UNTRUSTED_TIMEOUT_MS 10000
#define IDLE_TIMEOUT_MS 600000
#define USUAL_DISK_BYTES (10 * GIB)
#define PREPARE_TIMEOUT_MS 600000

const Limits plan_run_defaults = {
    .timeout_ms = {true, 30000},
    .cpus = {true, 1},
    .memory_bytes = {true, 512 * MIB},
    .processes = {true, 128},
    .scratch_bytes = {true, 128 * MIB},
    .output_bytes = {true, MIB},
};

static const Limits build_defaults = {
    .timeout_ms = {true, 60000},
    .cpus = {true, 1},
    .memory_bytes = {true, GIB},
    .processes = {true, 256},
    .scratch_bytes = {true, 512 * MIB},
    .output_bytes = {true, 256 * KIB},
};

/* With a lockfile, build_limits are those of its install too. */
static Limits install_defaults(const Settings *settings) {
    Limits limits = build_defaults;
    limits.timeout_ms.value = settings->install_timeout_ms;
    limits.memory_bytes.value = settings->install_memory_bytes;
    limits.scratch_bytes.value = settings->install_memory_bytes / 4 * 3;
    return limits;
}

static void plan_build(const Policy *policy, Limits ceilings, ProgramPlan *program) {
    const Language *language = program->language;
    if (!language || !language->build)
        return;
    if (language->prepare || language->speed_up) {
        program->prepare_limits.timeout_ms = some_long(PREPARE_TIMEOUT_MS);
        limits_fill(&program->prepare_limits, language->build_limits, policy->ceilings);
        limits_finish(&program->prepare_limits, build_defaults, policy->ceilings);
    }
    limits_fill(&program->build_limits, language->build_limits, ceilings);
    limits_finish(&program->build_limits, build_defaults, ceilings);
}

static bool plan_limits(const Policy *policy, const Job *job, Plan *plan, Result *result) {
    Limits ceilings = policy->ceilings;
    int64_t longest_ms = policy->settings->max_total_timeout_ms;
    if (!limits_check("limits", job->limits, ceilings, result) ||
        !limits_check("build_limits", job->build_limits, ceilings, result))
        return false;
    plan->total_timeout_ms = long_or(job->total_timeout_ms, longest_ms);
    if (plan->total_timeout_ms > longest_ms)
        return result_refuse(
            result, "limit_too_high",
            "total_timeout is %s, above this worker's ceiling of %s; ask for less.",
            duration_text(plan->total_timeout_ms).text, duration_text(longest_ms).text);

    if (job->untrusted)
        ceilings.timeout_ms.value = MIN(ceilings.timeout_ms.value, UNTRUSTED_TIMEOUT_MS);
    ProgramPlan *program = &plan->program;
    program->limits = job->limits;
    if (job->writable_root)
        limits_fill(&program->limits, (Limits){.disk_bytes = {true, USUAL_DISK_BYTES}}, ceilings);
    limits_finish(&program->limits, plan_run_defaults, ceilings);
    if ((program->language && program->language->build) || job->lockfile.text)
        program->build_limits = job->build_limits;
    if (job->lockfile.text)
        limits_finish(&program->build_limits, install_defaults(policy->settings), ceilings);
    plan_build(policy, ceilings, program);
    plan->ceilings = ceilings;
    return true;
}

Limits plan_case_limits(const Plan *plan, const Job *job, const JobCase *test) {
    Limits limits = test->limits;
    if (!limits.timeout_ms.set)
        limits.timeout_ms = job->limits.timeout_ms;
    if (!limits.disk_bytes.set)
        limits.disk_bytes = plan->program.limits.disk_bytes;
    limits_fill(&limits, job->limits, plan->ceilings);
    limits_finish(&limits, plan_run_defaults, plan->ceilings);
    return limits;
}

static bool plan_runs(const Job *job, Plan *plan, Result *result) {
    for (size_t i = 0; i < MAX(job->cases.count, 1); i++) {
        const JobCase *test = job->cases.count > 0 ? &job->cases.items[i] : &(JobCase){0};
        char field[48];
        snprintf(field, sizeof field, "cases[%zu].limits", i);
        if (!limits_check(field, test->limits, plan->ceilings, result))
            return false;
        Limits limits = plan_case_limits(plan, job, test);
        plan->runs_timeout_ms += limits.timeout_ms.value;
        plan->most_memory_bytes = MAX(plan->most_memory_bytes, limits.memory_bytes.value);
        plan->most_cpus = fmax(plan->most_cpus, limits.cpus.value);
        plan->files_bytes =
            MAX(plan->files_bytes, MIN(limits.scratch_bytes.value, limits.memory_bytes.value));
    }
    return true;
}

static bool plan_language(const Policy *policy, const char *name, ProgramPlan *program,
                          Result *result) {
    if (!name || (program->language = language_find(&policy->languages, name)))
        return true;
    AUTO(buffer_clear) Buffer known = {0};
    Nearest nearest = {.typed = name};
    FOR_EACH (language, policy->languages.all) {
        nearest_offer(&nearest, language->name);
        buffer_printf(&known, "%s%s", known.size > 0 ? ", " : "", language->name);
    }
    if (nearest.best)
        buffer_printf(&known, "; did you mean \"%s\"?", nearest.best);
    return result_refuse(result, "unknown_language",
                         "This worker has no language \"%s\", only %s%s", name, known.data,
                         nearest.best ? "" : ".");
}

static bool check_build_args(const Job *job, const Language *language, Result *result) {
    if (job->build_args.count == 0 ||
        (language && language->build && strstr(language->build, "$@")))
        return true;
    return result_refuse(result, "build_args_unsupported",
                         "build_args: %s has no build that takes them; a program's own go in args.",
                         language ? language->name : "a command");
}

static bool plan_judging(const Policy *policy, const Job *job, Plan *plan, Result *result) {
    const Language *language = plan->program.language;
    if (job->entry_point && language->call.count == 0)
        return result_refuse(result, "entry_point_unsupported",
                             "entry_point: a function in %s cannot be called; give the cases stdin "
                             "and expected_stdout.",
                             language->name);
    if (!job->checker.language)
        return true;
    if (!plan_language(policy, job->checker.language, &plan->checker, result) ||
        !limits_check("checker.limits", job->checker.limits, plan->ceilings, result))
        return false;
    plan->checker.limits = job->checker.limits;
    limits_finish(&plan->checker.limits, plan_run_defaults, plan->ceilings);
    plan_build(policy, policy->ceilings, &plan->checker);
    return true;
}

/* What an untrusted job asks for that it may not have, or NULL. */
static const char *untrusted_excess(const Job *job) {
    if (job->allow_hosts.count > 0)
        return "allow_hosts";
    if (job->episode)
        return "an episode";
    if (job->secrets.count > 0)
        return "secrets";
    if (job->lockfile.text)
        return "a lockfile";
    if (job->user || job->writable_root)
        return job->user ? "a user" : "writable_root";
    if (long_or(job->limits.timeout_ms, 0) > UNTRUSTED_TIMEOUT_MS ||
        long_or(job->build_limits.timeout_ms, 0) > UNTRUSTED_TIMEOUT_MS)
        return "a timeout above 10s";
    return NULL;
}

static bool plan_isolation(const Policy *policy, const Job *job, Plan *plan, Result *result) {
    const char *excess = job->untrusted ? untrusted_excess(job) : NULL;
    if (excess)
        return result_refuse(result, "untrusted_conflict",
                             "An untrusted job cannot have %s; remove one or the other.", excess);
    bool forced = job->untrusted && !policy->settings->untrusted_native;
    plan->image = job->image ? job->image : policy->settings->default_image;
    plan->runtime = result->runtime = forced ? RUNTIME_GVISOR : job->runtime;
    if (plan->runtime == RUNTIME_GVISOR && !policy->has_gvisor)
        return result_refuse(result, "runtime_unavailable",
                             "%s needs gVisor, and this worker has no static runsc; install it%s.",
                             forced ? "An untrusted job" : "This job",
                             forced ? ", or start the worker with --untrusted-native" : "");
    Error error;
    int code = egress_check_hosts(policy->egress, job->allow_hosts, &error);
    if (code < 0)
        return result_refuse(result, code == -EACCES ? "host_not_allowed" : "invalid_host", "%s.",
                             error.text);
    return true;
}

static bool plan_user(const Policy *policy, const Job *job, Plan *plan, Result *result) {
    if (!job->writable_root && (!job->user || text_equal(job->user, JAIL_USER)))
        return true;
    const char *field = job->writable_root ? "writable_root" : "user";
    plan->user = job->user ?: JAIL_USER;
    if (plan->runtime != RUNTIME_NATIVE)
        return result_refuse(result, "runtime_conflict",
                             "%s needs the native runtime; remove one or the other.", field);
    return policy->settings->allow_root ||
           result_refuse(result, "root_not_allowed",
                         "%s needs a worker with the setting allow-root, and this one has it off.",
                         field);
}

/* The first of the job's hosts that a secret may not be used with, or NULL. */
static const char *forbidden_host(const Policy *policy, const Job *job, const char *secret) {
    AUTO(arena_clear) Arena arena = {0};
    Strings hosts = {0};
    FOR_EACH (binding, policy->secret_hosts)
        if (text_equal(binding->name, secret))
            *LIST_ADD(&arena, &hosts) = binding->value;
    FOR_EACH (host, job->allow_hosts)
        if (hosts.count > 0 && !egress_hosts_cover(hosts, *host))
            return *host;
    return NULL;
}

static bool plan_secrets(const Policy *policy, const Job *job, Plan *plan, Result *result) {
    FOR_EACH (name, job->secrets) {
        const char *value = pairs_find(policy->secrets, *name);
        if (!value || !*value)
            return result_refuse(result, "secret_missing",
                                 "This worker has no secret %s; set " SECRET_PREFIX
                                 "%s where it runs.",
                                 *name, *name);
        const char *host = forbidden_host(policy, job, *name);
        if (host)
            return result_refuse(
                result, "secret_host_not_allowed",
                "Secret %s is tied to other hosts than %s; remove one or the other.", *name, host);
        if (!pairs_find(plan->secrets, *name))
            *LIST_ADD(&result->arena, &plan->secrets) = (Pair){*name, value};
    }
    return true;
}

static bool check_globs(const Job *job, Result *result) {
    FOR_EACH (glob, job->collect)
        if (**glob == '/' || text_starts_with(*glob, "../") || strstr(*glob, "/../"))
            return result_refuse(
                result, "invalid_glob",
                "collect: \"%s\" must be relative to the working directory, and stay in it.",
                *glob);
    return true;
}

static bool plan_episode(const Policy *policy, const Job *job, Plan *plan, Result *result) {
    int64_t longest_ms = policy->settings->max_total_timeout_ms;
    if (!job->episode)
        return true;
    plan->lifetime_ms = long_or(job->episode->lifetime_ms, longest_ms);
    plan->idle_timeout_ms =
        MIN(long_or(job->episode->idle_timeout_ms, IDLE_TIMEOUT_MS), longest_ms);
    return plan->lifetime_ms <= longest_ms ||
           result_refuse(result, "limit_too_high",
                         "episode.lifetime is %s, above this worker's ceiling of %s; ask for less.",
                         duration_text(plan->lifetime_ms).text, duration_text(longest_ms).text);
}

bool plan_make(const Policy *policy, const Job *job, Plan *plan, Result *result) {
    return plan_language(policy, job->language, &plan->program, result) &&
           check_build_args(job, plan->program.language, result) &&
           plan_isolation(policy, job, plan, result) && plan_user(policy, job, plan, result) &&
           plan_limits(policy, job, plan, result) && plan_runs(job, plan, result) &&
           plan_judging(policy, job, plan, result) && plan_secrets(policy, job, plan, result) &&
           check_globs(job, result) && plan_episode(policy, job, plan, result);
}

/* A build's scratch lasts while its program runs. */
static int64_t memory_of(const ProgramPlan *program, int64_t running_bytes) {
    return MAX(
        running_bytes + program->build_limits.scratch_bytes.value,
        MAX(program->build_limits.memory_bytes.value, program->prepare_limits.memory_bytes.value));
}

static double cpus_of(const ProgramPlan *program, double running) {
    return fmax(running,
                fmax(program->build_limits.cpus.value, program->prepare_limits.cpus.value));
}

/* The program and its checker may both hold memory, but they take turns on the CPU. */
Resources plan_needs(const Plan *plan, Resources capacity) {
    const ProgramPlan *checker = &plan->checker;
    int64_t memory = memory_of(&plan->program, plan->most_memory_bytes) +
                     memory_of(checker, checker->limits.memory_bytes.value);
    double cpus = fmax(cpus_of(&plan->program, plan->most_cpus),
                       cpus_of(checker, checker->limits.cpus.value));
    if (plan->lifetime_ms && plan->runtime == RUNTIME_GVISOR)
        memory += JAIL_HEADROOM_BYTES;
    if (plan->lifetime_ms) /* An episode takes a slot and CPUs only during a call. */
        return (Resources){.memory_bytes = MIN(memory, capacity.memory_bytes)};
    return (Resources){.slots = 1,
                       .millicpus = llround(1000 * cpus),
                       .memory_bytes = MIN(memory, capacity.memory_bytes)};
}
