/* One jail's cgroup, on v1 or v2: its limits, and the kernel's evidence of what the job did. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "worker/jail/cgroup/hierarchy.h"

typedef struct Cgroup {
    const Hierarchy *hierarchy;
    const CgroupVersion *version;
    char name[32];
    int folders[CONTROLLERS]; /* As in the hierarchy. */
    int doors[CONTROLLERS];   /* A process with one thread joins by writing "0" to each. */
    int cpu_gauge, oom_gauge; /* Files that every job needs more than once. */
    int oom_event;            /* On v1, readable once this group or one above ran out. Or -1. */
    bool oom_signalled;
    uint64_t past_kills, past_ooms; /* Those that cgroup_oom() no longer tells of. */
    JailLimits limits;              /* In force. */
} Cgroup;

typedef struct CgroupThreads {
    unsigned read, ready;
} CgroupThreads;

typedef enum CgroupOom { CGROUP_OOM_NONE, CGROUP_OOM_JOB, CGROUP_OOM_HOST } CgroupOom;

/* The new group has the default limits, so that most jobs need not wait for a change. */
void cgroup_create(Cgroup *cgroup, const Hierarchy *hierarchy, uid_t uid);
/* Returns false if the empty jail already uses more memory than the limit. */
bool cgroup_limit(Cgroup *cgroup, const JailLimits *limits);
/* From now on, running out of memory kills one process and not all. */
void cgroup_survive_oom(const Cgroup *cgroup);
/* Lifts the CPU quota, which would make killed processes slow to die. */
void cgroup_unthrottle(const Cgroup *cgroup);
/* It must be empty. */
void cgroup_remove(Cgroup *cgroup);

/* For CLONE_INTO_CGROUP. On v1 it is -1, and the new process calls cgroup_join. */
int cgroup_clone_target(const Cgroup *cgroup);
void cgroup_join(const Cgroup *cgroup);

uint64_t cgroup_cpu_us(const Cgroup *cgroup);
/* The caller closes the list. After its last thread comes 0. */
FILE *cgroup_list_threads(const Cgroup *cgroup);
pid_t cgroup_next_thread(FILE *list);
/* Reads the state of each thread, until `enough` are found that run or wait for a CPU. */
CgroupThreads cgroup_count_threads(const Cgroup *cgroup, double enough);
uint64_t cgroup_peak_memory_bytes(const Cgroup *cgroup);
/* The memory that the kernel could not take back. */
uint64_t cgroup_held_bytes(const Cgroup *cgroup);
uint64_t cgroup_refused_forks(const Cgroup *cgroup);
uint64_t cgroup_oom_kills(const Cgroup *cgroup);
CgroupOom cgroup_oom(Cgroup *cgroup);
/* For a jail that has outlived its kills so far. */
void cgroup_forget_oom(Cgroup *cgroup);
