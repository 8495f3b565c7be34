/* What differs between cgroup v1 and v2. A file that is NULL is one that the version lacks. */
#pragma once

#include <stdbool.h>

/* The number that follows `key` at the start of a line. An empty key is for a file of one number.
 */
typedef struct CgroupGauge {
    const char *file, *key;
} CgroupGauge;

typedef struct CgroupVersion {
    bool is_unified; /* One folder has every controller, and a process can be born in it. */
    const char *door, *threads;
    const char *cpu_quota, *no_quota, *cpu_period, *cpu_weight;
    unsigned usual_weight;
    CgroupGauge cpu_usage;
    unsigned cpu_units_per_us;
    const char *memory_limit, *memory_peak, *memory_events;
    const char *anonymous_key;                   /* In memory.stat. */
    const char *swap_off;                        /* Set to 0. */
    const char *memory_and_swap, *socket_memory; /* Further limits, each set to the job's. */
    const char *oom_kills_all; /* Set to 1. Without it, the keeper has to listen. */
} CgroupVersion;

extern const CgroupVersion cgroup_v1, cgroup_v2;
