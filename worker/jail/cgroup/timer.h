/*
 * A job's clock, which stands still while the rest of the host keeps the job from a CPU.
 *
 * The kernel forgets a thread's waits when it ends, and keeps none for a v1 group. So at random
 * moments the timer counts the threads that are ready to run. That gives the CPU time that the job
 * asked for, within its `cpus`, and what it got less than that, it lost to others. A job that
 * sleeps asks for nothing, and one whose threads crowd each other has got all that it may ask for.
 */
#pragma once

#include "worker/jail/cgroup/cgroup.h"

typedef struct JobTimer {
    uint64_t idle_cpu_us; /* What the group had used before the job. */
    uint64_t started_us;  /* 0 until then. */
    JailLimits limits;
    uint64_t sampled_us;      /* Since the start. */
    uint64_t awake_us;        /* The last sample at which it was ready, or had run. */
    double wanted_cpus;       /* At that moment. */
    double ready_us;          /* How long it has had something to run. */
    double wanted_us;         /* The CPU time that an idle host would have given it meanwhile. */
    uint64_t cpu_us, lost_us; /* What it had got, and how long it had waited, at the last check. */
} JobTimer;

/* These two return when to check next. */
uint64_t timer_start(JobTimer *timer, const JailLimits *limits, double host_cpus,
                     uint64_t started_us);
/* Returns 0, and sets `end`, if a limit on time has been reached. */
uint64_t timer_check(JobTimer *timer, const Cgroup *cgroup, JailEnd *end);
/* In place of timer_check: if the job has not run since the last, returns when to look again. */
uint64_t timer_rest(JobTimer *timer, const Cgroup *cgroup);
/* Given the outcome's wall_us, fills in its cpu_us and cpu_wait_us. */
void timer_stop(JobTimer *timer, const Cgroup *cgroup, JailOutcome *outcome);
