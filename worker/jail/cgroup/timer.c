#include "worker/jail/cgroup/timer.h"

#include <stdlib.h>
#include <sys/param.h>

#include "worker/jail/kernel.h"

enum {
    PAUSE_MIN_US = 4000, /* Between samples. It grows with the job's age. */
    PAUSE_MAX_US = 20000,
    AGE_PER_PAUSE = 16,
    /* A job that stays asleep is sampled less often, where its timeout dwarfs the error. */
    PAUSE_ASLEEP_MAX_US = 64000,
    SLEEP_PER_PAUSE = 2,
    TIMEOUT_PER_PAUSE = 200,
    PAUSE_US_PER_THREAD =
        500, /* So that reading many sleeping threads takes 2 % of a CPU at most. */
    CHECK_MIN_US = 1000,
    REST_US = 100000,
};

/* Half of the time since the last sample counts as like that one, and half as like this one. */
static void add_sample(JobTimer *timer, uint64_t wall_us, unsigned ready_threads) {
    double half_us = ((double)wall_us - (double)timer->sampled_us) / 2;
    double wanted_cpus = MIN(ready_threads, timer->limits.cpus);
    timer->ready_us += half_us * ((timer->wanted_cpus > 0) + (wanted_cpus > 0));
    timer->wanted_us += half_us * (timer->wanted_cpus + wanted_cpus);
    timer->wanted_cpus = wanted_cpus;
    timer->sampled_us = wall_us;
}

static uint64_t lost_us(const JobTimer *timer, uint64_t cpu_us) {
    if (timer->wanted_us <= (double)cpu_us)
        return 0;
    double lost = timer->ready_us * (1 - (double)cpu_us / timer->wanted_us);
    return MIN((uint64_t)MAX(lost, 0), timer->sampled_us);
}

/* `lost` is what has been made good so far. No limit can be reached before the moment returned. */
static uint64_t next_check_us(const JobTimer *timer, uint64_t cpu_us, uint64_t lost,
                              unsigned threads) {
    const JailLimits *limits = &timer->limits;
    uint64_t pause_us = MIN(MAX(timer->sampled_us / AGE_PER_PAUSE, PAUSE_MIN_US), PAUSE_MAX_US);
    uint64_t longest_us = MIN(limits->timeout_ms * 1000 / TIMEOUT_PER_PAUSE, PAUSE_ASLEEP_MAX_US);
    uint64_t asleep_us = timer->sampled_us - timer->awake_us;
    pause_us = MAX(pause_us, MIN(asleep_us / SLEEP_PER_PAUSE, longest_us));
    pause_us = MAX(pause_us, (uint64_t)threads * PAUSE_US_PER_THREAD);
    /* A job that knew the moments could be ready just then, and sleep for free in between. */
    pause_us = pause_us / 2 + arc4random_uniform((uint32_t)pause_us);
    pause_us = MIN(pause_us, limits->timeout_ms * 1000 + lost - timer->sampled_us);
    if (limits->cpu_time_ms)
        pause_us = MIN(pause_us, (uint64_t)((double)(limits->cpu_time_ms * 1000 - cpu_us) /
                                            MAX(limits->cpus, 1)));
    return timer->started_us + timer->sampled_us + MAX(pause_us, CHECK_MIN_US);
}

uint64_t timer_start(JobTimer *timer, const JailLimits *limits, double host_cpus,
                     uint64_t started_us) {
    *timer = (JobTimer){timer->idle_cpu_us, started_us, *limits};
    timer->limits.cpus = MIN(limits->cpus, host_cpus);
    add_sample(timer, 0, 1);
    return next_check_us(timer, 0, 0, 0);
}

uint64_t timer_check(JobTimer *timer, const Cgroup *cgroup, JailEnd *end) {
    const JailLimits *limits = &timer->limits;
    CgroupThreads threads = cgroup_count_threads(cgroup, limits->cpus);
    add_sample(timer, kernel_now_us() - timer->started_us, threads.ready);
    uint64_t cpu_us = cgroup_cpu_us(cgroup) - timer->idle_cpu_us;
    if (threads.ready || cpu_us != timer->cpu_us)
        timer->awake_us = timer->sampled_us;
    timer->cpu_us = cpu_us;
    timer->lost_us = lost_us(timer, cpu_us);
    uint64_t lost = MIN(timer->lost_us, limits->grace_ms * 1000);
    if (limits->cpu_time_ms && cpu_us >= limits->cpu_time_ms * 1000)
        *end = JAIL_CPU_LIMIT;
    else if (timer->sampled_us >= limits->timeout_ms * 1000 + lost)
        *end = JAIL_TIMEOUT;
    else
        return next_check_us(timer, cpu_us, lost, threads.read);
    return 0;
}

uint64_t timer_rest(JobTimer *timer, const Cgroup *cgroup) {
    uint64_t now_us = kernel_now_us(), wall_us = now_us - timer->started_us;
    if (timer->wanted_cpus > 0 || wall_us >= timer->limits.timeout_ms * 1000 ||
        cgroup_cpu_us(cgroup) - timer->idle_cpu_us != timer->cpu_us)
        return 0;
    timer->sampled_us = wall_us;
    return now_us + REST_US;
}

void timer_stop(JobTimer *timer, const Cgroup *cgroup, JailOutcome *outcome) {
    outcome->cpu_us = cgroup_cpu_us(cgroup) - timer->idle_cpu_us;
    /* It takes a CPU to exit. A job that was stopped is as it was last seen. */
    add_sample(timer, outcome->wall_us, outcome->end == JAIL_EXITED || timer->wanted_cpus > 0);
    outcome->cpu_wait_us = lost_us(timer, outcome->cpu_us);
}
