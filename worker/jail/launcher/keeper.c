#include "worker/jail/launcher/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "worker/jail/inside/confine.h"
#include "worker/jail/inside/space.h"
#include "worker/jail/kernel.h"
#include "worker/jail/launcher/identity.h"
#include "worker/jail/launcher/spawn.h"
#include "worker/jail/launcher/store.h"
#include "worker/jail/must.h"
#include "worker/jail/runtime/gvisor.h"

enum {
    SETUP_TIMEOUT_US = 120 * 1000 * 1000,
    CPU_CHECK_MIN_US = 2000,
    GRACE_SHARE = 20, /* A wait for the CPU below 1/20 of the timeout is not made good. */
};

#define NEVER UINT64_MAX

typedef enum Event { EVENT_TIME, EVENT_INIT, EVENT_OOM, EVENT_WORKER } Event;

/* The kernel kills all of a PID namespace with its init, which is reaped last. */
static void kill_jail(Keeper *keeper) {
    if (!keeper->init)
        return;
    must(kill(keeper->init, SIGKILL), "kill the jail");
    if (keeper->started_us)
        cgroup_unthrottle(&keeper->cgroup);
    must(waitpid(keeper->init, NULL, 0), "wait for the jail to end");
    keeper->init = 0;
}

static void tear_down(Keeper *keeper) {
    kill_jail(keeper);
    fd_close(&keeper->init_socket);
    fd_close(&keeper->space);
    fd_close(&keeper->mounts);
    cgroup_remove(&keeper->cgroup);
}

static _Noreturn void quit(Keeper *keeper) {
    tear_down(keeper);
    _exit(EXIT_SUCCESS);
}

/* Ends the jail, and this process, if the launcher is gone. */
static Event next_event(Keeper *keeper, bool watch_jail, uint64_t deadline_us) {
    /* Time has no descriptor, so the lifeline borrows its entry. */
    struct pollfd events[] = {
        [EVENT_TIME] = {keeper->launcher->lifeline, POLLIN},
        [EVENT_INIT] = {watch_jail ? keeper->init_socket : -1, POLLIN},
        [EVENT_OOM] = {watch_jail ? keeper->cgroup.oom_event : -1, POLLIN},
        [EVENT_WORKER] = {keeper->order.channel, POLLIN},
    };
    uint64_t now_us = kernel_now_us();
    uint64_t left_us = deadline_us - MIN(deadline_us, now_us);
    struct timespec left = {(time_t)(left_us / 1000000), (long)(left_us % 1000000 * 1000)};
    must(TEMP_FAILURE_RETRY(
             ppoll(events, COUNT_OF(events), deadline_us == NEVER ? NULL : &left, NULL)),
         "watch the jail");
    if (events[EVENT_TIME].revents)
        quit(keeper);
    for (Event event = EVENT_INIT; event <= EVENT_WORKER; event++)
        if (events[event].revents)
            return event;
    return EVENT_TIME;
}

/* Ends the jail, and this process, if the worker hung up or broke the protocol. */
static JailMessage hear_worker(Keeper *keeper) {
    JailMessage message;
    next_event(keeper, false, NEVER);
    if (jail_message_receive(keeper->order.channel, &message, MSG_DONTWAIT) < 0)
        quit(keeper);
    return message;
}

static void tell_worker(Keeper *keeper, JailMessage *message) {
    if (jail_message_send(keeper->order.channel, message, MSG_DONTWAIT) < 0)
        quit(keeper);
    jail_message_close(message);
}

static void build(Keeper *keeper) {
    cgroup_create(&keeper->cgroup, &keeper->launcher->hierarchy, keeper->uid);
    spawn_init(keeper);
    JailMessage ready = must_receive(keeper->init_socket, JAIL_MESSAGE_READY);
    keeper->space = fd_take(&ready.fds[JAIL_SLOT_OBJECT]);
    keeper->idle_cpu_us = cgroup_cpu_us(&keeper->cgroup);
    tell_worker(keeper, &ready);
}

static bool limit(Keeper *keeper, double cpus) {
    JailLimits limits = keeper->start.limits;
    limits.cpus = cpus;
    if (keeper->order.runtime == JAIL_GVISOR)
        gvisor_add_overhead(&limits);
    return cgroup_limit(&keeper->cgroup, &limits);
}

/* Returns false if the empty jail is already over the memory limit. */
static bool start(Keeper *keeper) {
    AUTO(jail_message_close) JailMessage request = hear_worker(keeper);
    if (request.type != JAIL_MESSAGE_START || request.fds[JAIL_SLOT_LAYER] >= 0)
        quit(keeper);
    /* A jail that was built ahead would show a deleted tree. The worker tries again. */
    if (keeper->order.root->image[0] &&
        !root_is_current(keeper->order.root, keeper->launcher->state_dir))
        must_fail(ESTALE, "the image was removed or replaced as the job started");
    keeper->start = request.start;
    /* A small share of a CPU is for the job, not for putting its files in place. */
    if (!limit(keeper, MAX(request.start.limits.cpus, 1)))
        return false;
    if (request.start.layer[0])
        request.fds[JAIL_SLOT_LAYER] =
            store_mount(keeper->launcher->cache_dir, STORE_LAYER, request.start.layer);
    /* If init has just died, the next thing that we hear is why. */
    jail_message_send(keeper->init_socket, &request, MSG_DONTWAIT);
    return true;
}

static void note_started(Keeper *keeper, JailMessage *started) {
    keeper->started_us = started->started_us;
    limit(keeper, keeper->start.limits.cpus);
    if (keeper->order.runtime == JAIL_GVISOR)
        keeper->idle_cpu_us = cgroup_cpu_us(&keeper->cgroup);
    keeper->mounts = fd_take(&started->fds[JAIL_SLOT_OBJECT]);
    if (jail_start_returns_fds(&keeper->start))
        tell_worker(keeper, started);
}

/* Returns true if init's news ends the job. */
static bool hear_init(Keeper *keeper, JailOutcome *outcome) {
    AUTO(jail_message_close) JailMessage news;
    if (jail_message_receive(keeper->init_socket, &news, MSG_DONTWAIT) < 0 ||
        news.type == JAIL_MESSAGE_FAILED) {
        kill_jail(keeper);
        if (cgroup_oom(&keeper->cgroup) != CGROUP_OOM_NONE)
            return true;
        if (news.type == JAIL_MESSAGE_FAILED)
            must_fail(news.failure.code, "%s", news.failure.text);
        must_fail(ECHILD, "the jail's init was killed from outside");
    }
    if (news.type == JAIL_MESSAGE_BLOB && !keeper->started_us) {
        AUTO(jail_message_close) JailMessage blob = jail_message(JAIL_MESSAGE_SHARED);
        blob.fds[JAIL_SLOT_OBJECT] =
            store_mount(keeper->launcher->cache_dir, STORE_BLOB, news.digest);
        jail_message_send(keeper->init_socket, &blob, MSG_DONTWAIT);
    } else if (news.type == JAIL_MESSAGE_STARTED && !keeper->started_us) {
        note_started(keeper, &news);
    } else if (news.type == JAIL_MESSAGE_WARM) {
        outcome->warm = true;
    } else if (news.type == JAIL_MESSAGE_OUTCOME) {
        news.outcome.warm = outcome->warm;
        *outcome = news.outcome;
        return true;
    }
    return false;
}

static uint64_t job_cpu_us(const Keeper *keeper) {
    return cgroup_cpu_us(&keeper->cgroup) - keeper->idle_cpu_us;
}

/* The first moment at which a limit on time could be reached. `used_us` is CPU time so far. */
static uint64_t next_check_us(const Keeper *keeper, uint64_t now_us, uint64_t used_us,
                              uint64_t grace_us) {
    const JailLimits *limits = &keeper->start.limits;
    uint64_t check_us = keeper->started_us + limits->timeout_ms * 1000 + grace_us;
    if (!limits->cpu_time_ms)
        return check_us;
    uint64_t soonest_us =
        (limits->cpu_time_ms * 1000 - used_us) / (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);
    return MIN(check_us, now_us + MAX(soonest_us, CPU_CHECK_MIN_US));
}

/* Returns when to check again, or 0 if a limit has been reached. */
static uint64_t check_time(const Keeper *keeper, JailOutcome *outcome, uint64_t *grace_us) {
    const JailLimits *limits = &keeper->start.limits;
    uint64_t now_us = kernel_now_us(), used_us = job_cpu_us(keeper);
    uint64_t wall_us = now_us - keeper->started_us, timeout_us = limits->timeout_ms * 1000;
    if (limits->cpu_time_ms && used_us >= limits->cpu_time_ms * 1000) {
        outcome->end = JAIL_CPU_LIMIT;
        return 0;
    }
    if (wall_us >= timeout_us + *grace_us) {
        uint64_t wait_us = cgroup_cpu_wait_us(&keeper->cgroup, wall_us, used_us);
        uint64_t earned_us = MIN(wait_us, limits->grace_ms * 1000);
        if (earned_us <= *grace_us + timeout_us / GRACE_SHARE) {
            outcome->end = JAIL_TIMEOUT;
            outcome->cpu_wait_us = wait_us;
            return 0;
        }
        *grace_us = earned_us;
    }
    return next_check_us(keeper, now_us, used_us, *grace_us);
}

/* Returns once the job has ended or must be stopped. */
static void watch(Keeper *keeper, JailOutcome *outcome) {
    uint64_t check_us = kernel_now_us() + SETUP_TIMEOUT_US, grace_us = 0;
    while (check_us) {
        bool was_started = keeper->started_us;
        switch (next_event(keeper, true, check_us)) {
        case EVENT_INIT:
            if (hear_init(keeper, outcome))
                return;
            if (keeper->started_us && !was_started)
                check_us = next_check_us(keeper, keeper->started_us, 0, 0);
            break;
        case EVENT_OOM:
            if (cgroup_oom(&keeper->cgroup) != CGROUP_OOM_NONE)
                return;
            break;
        case EVENT_WORKER:
            if (hear_worker(keeper).type != JAIL_MESSAGE_KILL)
                quit(keeper);
            return;
        case EVENT_TIME:
            if (!was_started)
                must_fail(ETIMEDOUT, "the job's files took too long to put in place");
            check_us = check_time(keeper, outcome, &grace_us);
        }
    }
}

/* Adds the kernel's evidence, which overrules how the job seemed to end. */
static void judge(Keeper *keeper, JailOutcome *outcome) {
    outcome->cpu_us = job_cpu_us(keeper);
    outcome->peak_memory_bytes = cgroup_peak_memory_bytes(&keeper->cgroup);
    outcome->hit_processes = cgroup_refused_fork(&keeper->cgroup);
    outcome->hit_scratch = space_is_full(keeper->space);
    uint64_t cpu_limit_us = keeper->start.limits.cpu_time_ms * 1000;
    if (outcome->end == JAIL_EXITED && cpu_limit_us && outcome->cpu_us > cpu_limit_us)
        outcome->end = JAIL_CPU_LIMIT;
    CgroupOom oom = cgroup_oom(&keeper->cgroup);
    if (oom != CGROUP_OOM_NONE)
        outcome->end = oom == CGROUP_OOM_JOB ? JAIL_MEMORY_LIMIT : JAIL_HOST_OOM;
}

static void run(Keeper *keeper) {
    JailMessage report = jail_message(JAIL_MESSAGE_OUTCOME);
    JailOutcome *outcome = &report.outcome;
    bool fits = start(keeper);
    uint64_t asked_us = kernel_now_us();
    outcome->end = fits ? JAIL_KILLED : JAIL_MEMORY_LIMIT;
    if (fits)
        watch(keeper, outcome);
    if (keeper->started_us) {
        outcome->setup_us = keeper->started_us - MIN(asked_us, keeper->started_us);
        outcome->wall_us = outcome->wall_us ?: kernel_now_us() - keeper->started_us;
    } else if (jail_start_returns_fds(&keeper->start)) {
        JailMessage nothing = jail_message(JAIL_MESSAGE_STARTED);
        tell_worker(keeper, &nothing);
    }
    /* Where init has reported, it is alone already, and its slow exit can wait. */
    if (outcome->end != JAIL_EXITED && outcome->end != JAIL_EXEC_FAILED)
        kill_jail(keeper);
    judge(keeper, outcome);
    if (keeper->start.keep_scratch && keeper->started_us)
        report.fds[JAIL_SLOT_OBJECT] = space_expose(keeper->space, keeper->uid + 1);
    keeper->started_us = 0;
    tell_worker(keeper, &report);
}

/* A mount can be copied only from within its namespace. */
static void share_scratch(Keeper *keeper) {
    JailMessage shared = jail_message(JAIL_MESSAGE_SHARED);
    AUTO(close) int scratch = must(openat(keeper->space, "scratch", O_PATH), "open scratch");
    must(setns(keeper->mounts, CLONE_NEWNS), "enter the build's jail");
    int copy = must(kernel_mount_copy(scratch, KERNEL_READ_ONLY), "share the build");
    must(setns(keeper->launcher->own_mounts, CLONE_NEWNS), "leave the build's jail");
    shared.fds[JAIL_SLOT_OBJECT] = copy;
    tell_worker(keeper, &shared);
}

/* After the outcome. Returns if the worker wants another jail. */
static void linger(Keeper *keeper) {
    for (;;) {
        AUTO(jail_message_close) JailMessage request = hear_worker(keeper);
        if (request.type == JAIL_MESSAGE_RENEW)
            return;
        if (request.type == JAIL_MESSAGE_SHARE && keeper->mounts >= 0)
            share_scratch(keeper);
        else if (request.type != JAIL_MESSAGE_KILL)
            quit(keeper);
    }
}

/* Only a new keeper would see a changed image, or replace a dead template. */
static bool is_up_to_date(const Launcher *launcher, const Order *order) {
    return root_is_current(order->root, launcher->state_dir) &&
           (!order->template || template_is_alive(order->template));
}

void keeper_run(const Launcher *launcher, Order order) {
    if (order.runtime == JAIL_GVISOR && !launcher->host.has_gvisor)
        must_fail(ENOTSUP, "this worker has no runsc");
    must(unshare(CLONE_NEWUTS), "make a namespace");
    int claim = must(openat(launcher->proc, "self/ns/uts", O_RDONLY), "claim a uid");
    uid_t uid = identity_of(launcher->first_uid, claim);
    /* runsc needs more calls, and its guest loads the filter instead. */
    if (order.runtime == JAIL_NATIVE)
        confine_calls(&launcher->filter.outer);
    do {
        Keeper keeper = {launcher, order, uid, .space = -1, .mounts = -1};
        build(&keeper);
        run(&keeper);
        linger(&keeper);
        tear_down(&keeper);
    } while (is_up_to_date(launcher, &order));
    _exit(EXIT_SUCCESS);
}
