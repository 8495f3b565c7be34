#include "worker/run/plan/policy.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/text.h"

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
    policy->has_gvisor = host->has_runtime[JAIL_GVISOR];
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
        .memory_bytes = some_long(MIN(settings->max_memory_bytes, policy->capacity.memory_bytes)),
        .processes = some_long(settings->max_processes),
        .scratch_bytes = some_long(settings->max_scratch_bytes),
        .output_bytes = some_long(settings->max_output_bytes),
        .disk_bytes = some_long(settings->max_disk_bytes),
        .stack_bytes = some_long(settings->max_memory_bytes),
    };
}

void policy_clear(Policy *policy) {
    languages_clear(&policy->languages);
    arena_clear(&policy->arena);
}
