/*
 * Bounds a job's byte-range locks, whose memory the kernel charges to no cgroup.
 *
 * Taking locks costs CPU time, and makes the kernel's own memory grow. Only after both does the
 * keeper count the locks on the job's descriptors, so an ordinary job is never slowed.
 *
 * A lock can outlive its descriptor, on a file that is mapped or in transit, and then the kernel
 * does not say whose it is. So if the host's locks go on growing, each job that may be the cause is
 * stopped without blame, the likeliest first.
 */
#pragma once

#include "worker/jail/cgroup/cgroup.h"

typedef struct LockWatch {
    uint64_t looked_cpu_us;
    /* The least that the kernel's memory has been: since the last count, and since the start. */
    uint64_t counted_bytes, least_bytes;
    uint64_t kernel_bytes;
} LockWatch;

typedef enum LockFinding { LOCKS_FEW, LOCKS_TOO_MANY, LOCKS_OF_UNKNOWN_OWNER } LockFinding;

/* `cpu_us` is all that the job has used. */
bool locks_need_counting(LockWatch *watch, uint64_t cpu_us);
LockFinding locks_count(LockWatch *watch, const Cgroup *cgroup);
