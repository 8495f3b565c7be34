#include "worker/run/plan/policy.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/run/packages/packages.h"

#define SECRET_PREFIX "MAYFLY_SECRET_"
#define UNTRUSTED_TIMEOUT_MS 10000
#define PREPARE_TIMEOUT_MS 600000
#define SMALLEST_CPUS 0.01 /* The kernel's least quota is 1 ms in each 100 ms. */

#define refuse(result, ...) (result_set(result, STATUS_REJECTED, __VA_ARGS__), false)

static const Limits run_defaults = {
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

static UnitText count_text(int64_t count) {
    UnitText text;
    snprintf(text.text, sizeof text.text, "%lld", (long long)count);
    return text;
}

/* Every limit that is a whole number. */
static const struct LimitKind {
    const char *name;
    size_t offset;
    UnitText (*text)(int64_t value);
} limit_kinds[] = {
    {"timeout", offsetof(Limits, timeout_ms), duration_text},
    {"cpu_time", offsetof(Limits, cpu_time_ms), duration_text},
    {"memory", offsetof(Limits, memory_bytes), size_text},
    {"processes", offsetof(Limits, processes), count_text},
    {"scratch", offsetof(Limits, scratch_bytes), size_text},
    {"output", offsetof(Limits, output_bytes), size_text},
    {"stack", offsetof(Limits, stack_bytes), size_text},
};

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static Pair split_pair(Arena *arena, const char *text, const char *equals) {
    Bytes name = arena_bytes(arena, (Bytes){text, (size_t)(equals - text)});
    /* A script saved on Windows leaves a CR at the end. */
    Bytes value = {equals + 1, strlen(equals + 1) - text_ends_with(equals, "\r")};
    return (Pair){name.data, arena_bytes(arena, value).data};
}

int policy_load(Policy *policy, const Settings *settings, Error *error) {
    Arena *arena = &policy->arena;
    policy->settings = settings;
    for (char **variable = environ; variable && *variable; variable++) {
        const char *equals = strchr(*variable, '=');
        if (equals && text_starts_with(*variable, SECRET_PREFIX))
            *LIST_ADD(arena, &policy->secrets) =
                split_pair(arena, *variable + strlen(SECRET_PREFIX), equals);
    }
    FOR_EACH (binding, settings->bind_secrets) {
        const char *equals = strchr(*binding, '=');
        const char *host = equals ? equals + 1 : "";
        if (!equals || equals == *binding || !egress_hosts_cover((Strings){&host, 1}, host))
            return error_set(error, -EINVAL,
                             "bind-secrets: \"%s\" is not NAME=HOST, as in API_KEY=api.example.com",
                             *binding);
        *LIST_ADD(arena, &policy->secret_hosts) = split_pair(arena, *binding, equals);
    }
    return languages_load(&policy->languages, settings->languages, error);
}

static int64_t scaled(double amount, double factor) {
    return llround(fmin(amount * factor, 0x1p62));
}

void policy_fit_host(Policy *policy, const JailHost *host, const Egress *egress) {
    const Settings *settings = policy->settings;
    double cpus = settings->total_cpus > 0 ? settings->total_cpus : host->cpus;
    double memory = settings->total_memory_bytes > 0 ? (double)settings->total_memory_bytes
                                                     : (double)host->memory_bytes;
    policy->egress = egress;
    policy->has_gvisor = host->has_gvisor;
    policy->capacity = (Resources){
        .slots = settings->slots > 0 ? settings->slots : (int64_t)fmax(1, floor(cpus)),
        .millicpus = scaled(1000 * cpus, settings->cpu_overcommit),
        .memory_bytes = scaled(memory, settings->memory_overcommit),
    };
    /* No ceiling is above the capacity, so whatever is accepted can be admitted some time. */
    policy->ceilings = (Limits){
        .timeout_ms = some_long(settings->max_timeout_ms),
        .cpu_time_ms = some_long(settings->max_timeout_ms),
        .cpus = some_double(fmin(settings->max_cpus > 0 ? settings->max_cpus : cpus,
                                 (double)policy->capacity.millicpus / 1000)),
        .memory_bytes = some_long(least(settings->max_memory_bytes, policy->capacity.memory_bytes)),
        .processes = some_long(settings->max_processes),
        .scratch_bytes = some_long(settings->max_scratch_bytes),
        .output_bytes = some_long(settings->max_output_bytes),
        .stack_bytes = some_long(settings->max_memory_bytes),
    };
}

void policy_clear(Policy *policy) {
    languages_clear(&policy->languages);
    arena_clear(&policy->arena);
}

static MaybeLong *limit_in(Limits *limits, const struct LimitKind *kind) {
    return (MaybeLong *)((char *)limits + kind->offset);
}

/* Gives each limit that is unset its default, lowered to the ceiling if need be. */
static void fill_limits(Limits *limits, Limits defaults, Limits ceilings) {
    if (limits->cpu_time_ms.set && defaults.timeout_ms.set &&
        3 * limits->cpu_time_ms.value > defaults.timeout_ms.value)
        defaults.timeout_ms.value = 3 * limits->cpu_time_ms.value;
    for (size_t i = 0; i < COUNT_OF(limit_kinds); i++) {
        MaybeLong *limit = limit_in(limits, &limit_kinds[i]);
        const MaybeLong *fallback = limit_in(&defaults, &limit_kinds[i]);
        if (!limit->set && fallback->set)
            *limit = some_long(least(fallback->value, limit_in(&ceilings, &limit_kinds[i])->value));
    }
    if (!limits->cpus.set && defaults.cpus.set)
        limits->cpus = some_double(fmin(defaults.cpus.value, ceilings.cpus.value));
}

static bool check_limits(const char *field, Limits asked, Limits ceilings, Result *result) {
    for (size_t i = 0; i < COUNT_OF(limit_kinds); i++) {
        const struct LimitKind *kind = &limit_kinds[i];
        int64_t value = long_or(*limit_in(&asked, kind), 0);
        int64_t ceiling = limit_in(&ceilings, kind)->value;
        if (value > ceiling)
            return refuse(result, "limit_too_high",
                          "%s.%s is %s, above this worker's ceiling of %s; ask for less.", field,
                          kind->name, kind->text(value).text, kind->text(ceiling).text);
    }
    if (asked.cpus.set && asked.cpus.value > ceilings.cpus.value)
        return refuse(result, "limit_too_high",
                      "%s.cpus is %g, above this worker's ceiling of %g; ask for less.", field,
                      asked.cpus.value, ceilings.cpus.value);
    if (asked.cpus.set && asked.cpus.value < SMALLEST_CPUS)
        return refuse(result, "limit_too_low", "%s.cpus is %g; the least that can be given is %g.",
                      field, asked.cpus.value, SMALLEST_CPUS);
    return true;
}

static bool plan_limits(const Policy *policy, const Job *job, Plan *plan, Result *result) {
    Limits ceilings = policy->ceilings;
    int64_t longest_ms = policy->settings->max_total_timeout_ms;
    if (!check_limits("limits", job->limits, ceilings, result) ||
        !check_limits("build_limits", job->build_limits, ceilings, result))
        return false;
    plan->total_timeout_ms = long_or(job->total_timeout_ms, longest_ms);
    if (plan->total_timeout_ms > longest_ms)
        return refuse(result, "limit_too_high",
                      "total_timeout is %s, above this worker's ceiling of %s; ask for less.",
                      duration_text(plan->total_timeout_ms).text, duration_text(longest_ms).text);

    if (job->untrusted)
        ceilings.timeout_ms.value = least(ceilings.timeout_ms.value, UNTRUSTED_TIMEOUT_MS);
    plan->limits = job->limits;
    fill_limits(&plan->limits, run_defaults, ceilings);
    if (plan->builds || job->lockfile.text)
        plan->build_limits = job->build_limits;
    if (job->lockfile.text)
        fill_limits(&plan->build_limits, install_defaults(policy->settings), ceilings);
    plan->files_bytes = least(plan->limits.scratch_bytes.value, plan->limits.memory_bytes.value);
    if (plan->builds && plan->language->prepare) {
        plan->prepare_limits.timeout_ms = some_long(PREPARE_TIMEOUT_MS);
        fill_limits(&plan->prepare_limits, plan->language->build_limits, ceilings);
        fill_limits(&plan->prepare_limits, build_defaults, ceilings);
    }
    if (plan->builds) {
        fill_limits(&plan->build_limits, plan->language->build_limits, ceilings);
        fill_limits(&plan->build_limits, build_defaults, ceilings);
    }
    return true;
}

static bool plan_language(const Policy *policy, const Job *job, Plan *plan, Result *result) {
    if (!job->language)
        return true;
    plan->language = language_find(&policy->languages, job->language);
    if (plan->language) {
        plan->builds = plan->language->build;
        return true;
    }
    AUTO(buffer_clear) Buffer known = {0};
    Nearest nearest = {.typed = job->language};
    FOR_EACH (language, policy->languages.all) {
        nearest_offer(&nearest, language->name);
        buffer_printf(&known, "%s%s", known.size > 0 ? ", " : "", language->name);
    }
    if (nearest.best)
        buffer_printf(&known, "; did you mean \"%s\"?", nearest.best);
    return refuse(result, "unknown_language", "This worker has no language \"%s\", only %s%s",
                  job->language, known.data, nearest.best ? "" : ".");
}

/* What an untrusted job asks for that it may not have, or NULL. */
static const char *untrusted_excess(const Job *job) {
    if (job->allow_hosts.count > 0)
        return "allow_hosts";
    if (job->secrets.count > 0)
        return "secrets";
    if (job->lockfile.text)
        return "a lockfile";
    if (long_or(job->limits.timeout_ms, 0) > UNTRUSTED_TIMEOUT_MS ||
        long_or(job->build_limits.timeout_ms, 0) > UNTRUSTED_TIMEOUT_MS)
        return "a timeout above 10s";
    return NULL;
}

static bool plan_isolation(const Policy *policy, const Job *job, Plan *plan, Result *result) {
    const char *excess = job->untrusted ? untrusted_excess(job) : NULL;
    if (excess)
        return refuse(result, "untrusted_conflict",
                      "An untrusted job cannot have %s; remove one or the other.", excess);
    bool forced = job->untrusted && !policy->settings->untrusted_native;
    plan->image = job->image ? job->image : policy->settings->default_image;
    plan->runtime = result->runtime = forced ? RUNTIME_GVISOR : job->runtime;
    if (plan->runtime == RUNTIME_GVISOR && !policy->has_gvisor)
        return refuse(result, "runtime_unavailable",
                      "%s needs gVisor, and this worker has no runsc; install it%s.",
                      forced ? "An untrusted job" : "This job",
                      forced ? ", or start the worker with --untrusted-native" : "");
    Error error;
    int code = egress_check_hosts(policy->egress, job->allow_hosts, &error);
    if (code < 0)
        return refuse(result, code == -EACCES ? "host_not_allowed" : "invalid_host", "%s.",
                      error.text);
    return true;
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
            return refuse(result, "secret_missing",
                          "This worker has no secret %s; set " SECRET_PREFIX "%s where it runs.",
                          *name, *name);
        const char *host = forbidden_host(policy, job, *name);
        if (host)
            return refuse(result, "secret_host_not_allowed",
                          "Secret %s is tied to other hosts than %s; remove one or the other.",
                          *name, host);
        if (!pairs_find(plan->secrets, *name))
            *LIST_ADD(&result->arena, &plan->secrets) = (Pair){*name, value};
    }
    return true;
}

static bool check_globs(const Job *job, Result *result) {
    FOR_EACH (glob, job->collect)
        if (**glob == '/' || text_starts_with(*glob, "../") || strstr(*glob, "/../"))
            return refuse(
                result, "invalid_glob",
                "collect: \"%s\" must be relative to the working directory, and stay in it.",
                *glob);
    return true;
}

bool policy_plan(const Policy *policy, const Job *job, Plan *plan, Result *result) {
    return plan_language(policy, job, plan, result) && plan_isolation(policy, job, plan, result) &&
           plan_limits(policy, job, plan, result) && plan_secrets(policy, job, plan, result) &&
           check_globs(job, result) &&
           (!job->lockfile.text || packages_check(policy->settings, &job->lockfile, result));
}
