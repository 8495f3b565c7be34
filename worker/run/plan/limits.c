#include "worker/run/plan/limits.h"

#include <math.h>
#include <stdio.h>
#include <sys/param.h>

#define SMALLEST_CPUS 0.01 /* The kernel's least quota is 1 ms in each 100 ms. */
#define USUAL_STACK_BYTES (8 * MIB)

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
    int64_t least;
} limit_kinds[] = {
    {"timeout", offsetof(Limits, timeout_ms), duration_text},
    {"cpu_time", offsetof(Limits, cpu_time_ms), duration_text},
    {"memory", offsetof(Limits, memory_bytes), size_text},
    {"processes", offsetof(Limits, processes), count_text},
    {"scratch", offsetof(Limits, scratch_bytes), size_text},
    {"output", offsetof(Limits, output_bytes), size_text},
    {"stack", offsetof(Limits, stack_bytes), size_text, .least = MIB},
    {"disk", offsetof(Limits, disk_bytes), size_text, .least = 16 * MIB},
};

static MaybeLong *limit_in(Limits *limits, const struct LimitKind *kind) {
    return (MaybeLong *)((char *)limits + kind->offset);
}

void limits_fill(Limits *limits, Limits defaults, Limits ceilings) {
    if (limits->cpu_time_ms.set && defaults.timeout_ms.set)
        defaults.timeout_ms.value = MAX(defaults.timeout_ms.value, 3 * limits->cpu_time_ms.value);
    for (size_t i = 0; i < COUNT_OF(limit_kinds); i++) {
        MaybeLong *limit = limit_in(limits, &limit_kinds[i]);
        const MaybeLong *fallback = limit_in(&defaults, &limit_kinds[i]);
        if (!limit->set && fallback->set)
            *limit = some_long(MIN(fallback->value, limit_in(&ceilings, &limit_kinds[i])->value));
    }
    if (!limits->cpus.set && defaults.cpus.set)
        limits->cpus = some_double(fmin(defaults.cpus.value, ceilings.cpus.value));
}

void limits_finish(Limits *limits, Limits defaults, Limits ceilings) {
    limits_fill(limits, defaults, ceilings);
    if (!limits->stack_bytes.set)
        limits->stack_bytes = some_long(MAX(limits->memory_bytes.value / 2, USUAL_STACK_BYTES));
}

bool limits_check(const char *field, Limits asked, Limits ceilings, Result *result) {
    for (size_t i = 0; i < COUNT_OF(limit_kinds); i++) {
        const struct LimitKind *kind = &limit_kinds[i];
        int64_t value = long_or(*limit_in(&asked, kind), 0);
        int64_t ceiling = limit_in(&ceilings, kind)->value;
        if (value > ceiling)
            return result_refuse(result, "limit_too_high",
                                 "%s.%s is %s, above this worker's ceiling of %s; ask for less.",
                                 field, kind->name, kind->text(value).text,
                                 kind->text(ceiling).text);
        if (value > 0 && value < kind->least)
            return result_refuse(result, "limit_too_low",
                                 "%s.%s is %s; the least that can be given is %s.", field,
                                 kind->name, kind->text(value).text, kind->text(kind->least).text);
    }
    if (asked.cpus.set && asked.cpus.value > ceilings.cpus.value)
        return result_refuse(result, "limit_too_high",
                             "%s.cpus is %g, above this worker's ceiling of %g; ask for less.",
                             field, asked.cpus.value, ceilings.cpus.value);
    if (asked.cpus.set && asked.cpus.value < SMALLEST_CPUS)
        return result_refuse(result, "limit_too_low",
                             "%s.cpus is %g; the least that can be given is %g.", field,
                             asked.cpus.value, SMALLEST_CPUS);
    return true;
}
