#include "worker/jail/cgroup/version.h"

const CgroupVersion cgroup_v1 = {
    /* Moving oneself through `tasks` avoids a host-wide lock that waits for an RCU grace period. */
    .door = "tasks",
    .threads = "tasks",
    .cpu_quota = "cpu.cfs_quota_us",
    .no_quota = "-1",
    .cpu_period = "cpu.cfs_period_us",
    .cpu_weight = "cpu.shares",
    .usual_weight = 1024,
    .cpu_usage = {"cpuacct.usage", ""},
    .cpu_units_per_us = 1000,
    .memory_limit = "memory.limit_in_bytes",
    .memory_peak = "memory.max_usage_in_bytes",
    .memory_events = "memory.oom_control",
    .anonymous_key = "rss ",
    .swap_off = "memory.swappiness",
    .memory_and_swap = "memory.memsw.limit_in_bytes",
    .socket_memory = "memory.kmem.tcp.limit_in_bytes",
};

const CgroupVersion cgroup_v2 = {
    .is_unified = true,
    .door = "cgroup.procs",
    .threads = "cgroup.threads",
    .cpu_quota = "cpu.max", /* The period follows it. */
    .no_quota = "max",
    .cpu_weight = "cpu.weight",
    .usual_weight = 100,
    .cpu_usage = {"cpu.stat", "usage_usec "},
    .cpu_units_per_us = 1,
    .memory_limit = "memory.max",
    .memory_peak = "memory.peak",
    .memory_events = "memory.events",
    .anonymous_key = "anon ",
    .swap_off = "memory.swap.max",
    .oom_kills_all = "memory.oom.group",
};
