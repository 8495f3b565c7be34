/*
 * Bounds a job's byte-range locks, whose memory the kernel charges to no cgroup. Each call may add
 * two, so init counts calls, and whenever those could have reached the bound it counts the locks.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { LOCKS_MAX = 20000 }; /* A job is sure of half as many. */

/* Each number is the most that the job can hold of that kind. */
typedef struct LockCount {
    uint64_t posix, ofd, hidden;
    /* Two processes have shared a table of descriptors. The locks of the first to end stay,
     * unlisted. */
    bool may_hide;
} LockCount;

/* Whether the job may make one more call that sets or clears a lock. */
bool locks_admit(LockCount *count, bool is_ofd, uint64_t memory_bytes);
