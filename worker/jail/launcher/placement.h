/*
 * Which of the host's CPUs a job runs on. It gets as many as its `cpus`, rounded up, since programs
 * size their thread pools by that mask.
 *
 * The kernel cannot move a job out of its mask, so the keepers balance the load. A job starts on
 * CPUs that no other job is using, and moves on whenever it is kept waiting there.
 */
#pragma once

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Shared by a launcher's keepers. Only advice, which lapses by itself if a keeper dies. */
typedef struct CpuLeases {
    _Atomic uint64_t busy_until_us[CPU_SETSIZE];
} CpuLeases;

typedef struct Placement {
    CpuLeases *leases; /* NULL if the job has all of the CPUs. */
    cpu_set_t cpus;
    unsigned count;
    uint64_t reviewed_us, next_review_us;
    uint64_t lost_us; /* At the last review. */
} Placement;

/* In the launcher. */
CpuLeases *cpu_leases_create(void);
/* In a keeper, so that no jail inherits them. */
void cpu_leases_hide(CpuLeases *leases);

/* These two return whether the job's threads are to be given `cpus`. */
bool placement_start(Placement *placement, CpuLeases *leases, double cpus);
/* `lost_us` is all the time that the job has spent waiting for others. */
bool placement_review(Placement *placement, bool is_busy, uint64_t lost_us);
/* Puts off the next move, the longer the more threads this one had to reach. */
void placement_note_move(Placement *placement, unsigned threads);
void placement_stop(Placement *placement);
