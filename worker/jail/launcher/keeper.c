#include "worker/jail/launcher/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "worker/jail/cgroup/timer.h"
#include "worker/jail/inside/confine.h"
#include "worker/jail/inside/space.h"
#include "worker/jail/kernel.h"
#include "worker/jail/launcher/disk.h"
#include "worker/jail/launcher/identity.h"
#include "worker/jail/launcher/patrol.h"
#include "worker/jail/launcher/spawn.h"
#include "worker/jail/launcher/steering.h"
#include "worker/jail/launcher/store.h"
#include "worker/jail/launcher/trimmer.h"
#include "worker/jail/must.h"
#include "worker/jail/runtime/runtimes.h"

enum {
    SETUP_TIMEOUT_US = 120 * 1000 * 1000,
    LAST_WORDS_US = 20 * 1000,
    LAST_WORDS_TURNS_MAX = 25,
};

#define NEVER UINT64_MAX

typedef struct Keeper {
    const Launcher *launcher;
    KeeperOrder order;
    const RuntimeDriver *driver;
    uid_t uid; /* On the host, of the jail's init. The job has the next one. */
    Cgroup cgroup;
    pid_t init; /* 0 once it has been reaped. */
    int init_socket;
    int space;  /* The jail's tmpfs. */
    int mounts; /* The jail's mount namespace, if scratch is kept. Or -1. */
    int users;  /* Its user namespace, if it has a root of its own. Or -1. */
    JailOpening opening;
    bool has_command, owes_started; /* The worker has sent START, and waits for STARTED. */
    JobTimer timer;
    Patrol patrol;
    Trimmer trimmer;
    JailGauges told;   /* The last that the worker was. */
    uint64_t check_us; /* When the timer is due. */
} Keeper;

typedef enum KeeperEvent { EVENT_TIME, EVENT_INIT, EVENT_OOM, EVENT_WORKER } KeeperEvent;

/* The kernel kills all of a PID namespace with its init, which is reaped last. */
static void kill_jail(Keeper *keeper) {
    if (!keeper->init)
        return;
    must(kill(keeper->init, SIGKILL), "kill the jail");
    if (keeper->timer.started_us)
        cgroup_unthrottle(&keeper->cgroup);
    must(waitpid(keeper->init, NULL, 0), "wait for the jail to end");
    keeper->init = 0;
}

static void tear_down(Keeper *keeper) {
    kill_jail(keeper);
    fd_close(&keeper->init_socket);
    fd_close(&keeper->space);
    fd_close(&keeper->mounts);
    fd_close(&keeper->users);
    cgroup_remove(&keeper->cgroup);
}

static _Noreturn void quit(Keeper *keeper) {
    tear_down(keeper);
    _exit(EXIT_SUCCESS);
}

/* Ends the jail, and this process, if the launcher is gone. */
static KeeperEvent next_event(Keeper *keeper, bool watch_jail, uint64_t deadline_us) {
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
    for (KeeperEvent event = EVENT_INIT; event <= EVENT_WORKER; event++)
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
    const Launcher *launcher = keeper->launcher;
    RuntimeState state = {&launcher->filter, keeper->order.template, &keeper->cgroup,
                          launcher->programs[keeper->order.runtime]};
    keeper->init = spawn_init(launcher, keeper->order.root, keeper->uid, keeper->driver, state,
                              &keeper->init_socket);
    /* An image can list any number of owners for init to apply. */
    if (keeper->order.root->first_uid) {
        KeeperEvent event = next_event(keeper, true, kernel_now_us() + SETUP_TIMEOUT_US);
        if (event == EVENT_WORKER) /* Before READY, that is a hang-up. */
            quit(keeper);
        if (event != EVENT_INIT) {
            tear_down(keeper);
            must_fail(ETIMEDOUT, "the image has too many files with owners of their own");
        }
    }
    JailMessage ready = must_receive(keeper->init_socket, JAIL_MESSAGE_READY);
    keeper->space = fd_take(&ready.fds[JAIL_SLOT_OBJECT]);
    keeper->users = fd_take(&ready.fds[JAIL_SLOT_NAMESPACES]);
    keeper->timer.idle_cpu_us = cgroup_cpu_us(&keeper->cgroup);
    tell_worker(keeper, &ready);
}

static bool limit(Keeper *keeper, double cpus) {
    JailLimits limits = runtime_cgroup_limits(keeper->driver, keeper->opening.limits);
    limits.cpus = cpus;
    if (keeper->opening.lasting && keeper->driver->needs_trimmer) {
        keeper->trimmer.limit_bytes = limits.memory_bytes;
        limits.memory_bytes += JAIL_HEADROOM_BYTES;
    }
    return cgroup_limit(&keeper->cgroup, &limits);
}

/* Returns false if the empty jail is already over the memory limit. */
static bool open_jail(Keeper *keeper) {
    AUTO(jail_message_close) JailMessage request = hear_worker(keeper);
    if (request.type != JAIL_MESSAGE_OPEN || request.fds[JAIL_SLOT_LAYER] >= 0 ||
        (request.opening.kept_build[0] && request.fds[JAIL_SLOT_BUILD] >= 0))
        quit(keeper);
    /* A jail that was built ahead would show a deleted tree. The worker tries again. */
    if (keeper->order.root->image[0] && !root_is_current(keeper->order.root, keeper->launcher))
        must_fail(ESTALE, "the image was removed or replaced as the job started");
    keeper->opening = request.opening;
    if (request.opening.lasting)
        cgroup_survive_oom(&keeper->cgroup);
    /* A small share of a CPU is for the job, not for putting its files in place. */
    if (!limit(keeper, MAX(request.opening.limits.cpus, 1)))
        return false;
    const Template *template = keeper->order.template;
    keeper->patrol = (Patrol){&keeper->cgroup, template ? template->uid : keeper->uid};
    patrol_start(&keeper->patrol, keeper->launcher->leases, request.opening.limits.cpus,
                 template ? 0 : keeper->init);
    if (request.opening.layer[0])
        request.fds[JAIL_SLOT_LAYER] =
            store_mount(keeper->launcher->cache_dir, STORE_LAYER, request.opening.layer);
    if (request.opening.kept_build[0])
        request.fds[JAIL_SLOT_BUILD] =
            store_mount(keeper->launcher->cache_dir, STORE_BUILD, request.opening.kept_build);
    /* If init has just died, the next thing that we hear is why. */
    jail_message_send(keeper->init_socket, &request, MSG_DONTWAIT);
    return true;
}

static void tell_gauges(Keeper *keeper) {
    Cgroup *cgroup = &keeper->cgroup;
    JailMessage message = jail_message(JAIL_MESSAGE_MEASURED);
    JailGauges *gauges = &message.gauges;
    gauges->cpu_us = cgroup_cpu_us(cgroup);
    gauges->peak_memory_bytes = cgroup_peak_memory_bytes(cgroup);
    gauges->oom_kills = cgroup_oom_kills(cgroup) + keeper->trimmer.kills;
    gauges->refused_forks = cgroup_refused_forks(cgroup);
    gauges->ready_us = keeper->timer.ready_us;
    gauges->wanted_us = keeper->timer.wanted_us;
    gauges->host_ran_out = keeper->told.host_ran_out;
    if (gauges->oom_kills > keeper->told.oom_kills)
        gauges->host_ran_out = cgroup_oom(cgroup) == CGROUP_OOM_HOST;
    else if (cgroup_oom_kills(cgroup) > cgroup->past_kills) /* The jail has outlived them. */
        cgroup_forget_oom(cgroup);
    gauges->disk_is_full = disk_is_full(keeper->order.root->disk);
    gauges->scratch_is_full = space_is_full(keeper->space);
    keeper->told = *gauges;
    tell_worker(keeper, &message);
}

/* Passes a START or a SAVE on to init. Returns false for KILL. */
static bool hear_command(Keeper *keeper) {
    AUTO(jail_message_close) JailMessage request = hear_worker(keeper);
    if (request.type == JAIL_MESSAGE_KILL)
        return false;
    if (request.type == JAIL_MESSAGE_MEASURE) {
        tell_gauges(keeper);
        return true;
    }
    if (request.type == JAIL_MESSAGE_SAVE && keeper->has_command &&
        keeper->order.root->is_writable) {
        jail_message_send(keeper->init_socket, &request, MSG_DONTWAIT);
        return true;
    }
    if (request.type != JAIL_MESSAGE_START || keeper->has_command)
        quit(keeper);
    keeper->has_command = true;
    keeper->owes_started = request.start.wants_started;
    keeper->check_us = kernel_now_us() + SETUP_TIMEOUT_US;
    jail_message_send(keeper->init_socket, &request, MSG_DONTWAIT);
    return true;
}

static void tell_started(Keeper *keeper, JailMessage *started) {
    if (keeper->owes_started)
        tell_worker(keeper, started);
    keeper->owes_started = false;
}

static void note_started(Keeper *keeper, JailMessage *started) {
    limit(keeper, keeper->opening.limits.cpus);
    if (keeper->driver->open)
        keeper->timer.idle_cpu_us = cgroup_cpu_us(&keeper->cgroup);
    keeper->check_us = timer_start(&keeper->timer, &keeper->opening.limits,
                                   keeper->launcher->host.cpus, started->started_us);
    keeper->trimmer.due_us = keeper->trimmer.limit_bytes ? started->started_us : 0;
    keeper->mounts = fd_take(&started->fds[JAIL_SLOT_OBJECT]);
    tell_started(keeper, started);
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
    if (news.type == JAIL_MESSAGE_BLOB && !keeper->timer.started_us) {
        AUTO(jail_message_close) JailMessage blob = jail_message(JAIL_MESSAGE_SHARED);
        blob.fds[JAIL_SLOT_OBJECT] =
            store_mount(keeper->launcher->cache_dir, STORE_BLOB, news.digest);
        jail_message_send(news.fds[JAIL_SLOT_OBJECT], &blob, MSG_DONTWAIT);
    } else if (news.type == JAIL_MESSAGE_STEER && !keeper->timer.started_us) {
        AUTO(jail_message_close) JailMessage steered = jail_message(JAIL_MESSAGE_STEERED);
        steered.fds[JAIL_SLOT_OBJECT] = steering_attach(
            &keeper->opening.network, news.fds[JAIL_SLOT_NAMESPACES], news.fds[JAIL_SLOT_LISTENER]);
        jail_message_send(news.fds[JAIL_SLOT_OBJECT], &steered, MSG_DONTWAIT);
    } else if (news.type == JAIL_MESSAGE_STARTED && !keeper->timer.started_us) {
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

/* Returns false if it was not yet due. */
static bool trim(Keeper *keeper) {
    if (!keeper->trimmer.due_us || keeper->trimmer.due_us >= keeper->check_us)
        return false;
    JailMessage order = jail_message(JAIL_MESSAGE_TRIM);
    if (trimmer_check(&keeper->trimmer, &keeper->cgroup))
        jail_message_send(keeper->init_socket, &order, MSG_DONTWAIT);
    return true;
}

/* Returns once the job has ended or must be stopped. */
static void watch(Keeper *keeper, JailOutcome *outcome) {
    while (keeper->check_us) {
        switch (next_event(keeper, true, MIN(keeper->check_us, keeper->trimmer.due_us ?: NEVER))) {
        case EVENT_INIT:
            if (hear_init(keeper, outcome))
                return;
            break;
        case EVENT_OOM:
            if (cgroup_oom(&keeper->cgroup) != CGROUP_OOM_NONE && !keeper->opening.lasting)
                return;
            break;
        case EVENT_WORKER:
            if (!hear_command(keeper))
                return;
            break;
        case EVENT_TIME:
            if (trim(keeper))
                break;
            if (!keeper->timer.started_us)
                must_fail(ETIMEDOUT, "the job's files took too long to put in place");
            if (keeper->opening.lasting &&
                (keeper->check_us = timer_rest(&keeper->timer, &keeper->cgroup)))
                break;
            keeper->check_us = timer_check(&keeper->timer, &keeper->cgroup, &outcome->end);
            if (keeper->check_us && !patrol_check(&keeper->patrol, &keeper->timer, outcome))
                return;
        }
    }
}

/* Adds the kernel's evidence, which overrules how the job seemed to end. */
static void judge(Keeper *keeper, JailOutcome *outcome) {
    timer_stop(&keeper->timer, &keeper->cgroup, outcome);
    outcome->peak_memory_bytes = cgroup_peak_memory_bytes(&keeper->cgroup);
    outcome->hit_processes = cgroup_refused_forks(&keeper->cgroup) > 0;
    outcome->hit_scratch = space_is_full(keeper->space);
    outcome->hit_disk = disk_is_full(keeper->order.root->disk);
    uint64_t cpu_limit_us = keeper->opening.limits.cpu_time_ms * 1000;
    if (outcome->end == JAIL_EXITED && cpu_limit_us && outcome->cpu_us > cpu_limit_us)
        outcome->end = JAIL_CPU_LIMIT;
    CgroupOom oom = cgroup_oom(&keeper->cgroup);
    bool outlived_oom = keeper->opening.lasting && outcome->end == JAIL_CPU_LIMIT;
    if (oom != CGROUP_OOM_NONE && !outlived_oom)
        outcome->end = oom == CGROUP_OOM_JOB ? JAIL_MEMORY_LIMIT : JAIL_HOST_OOM;
}

/* Lets the job's hooks write out what it has buffered. On a busy host it may wait for its turn. */
static void hear_last_words(Keeper *keeper) {
    uint64_t enough_us = cgroup_cpu_us(&keeper->cgroup) + LAST_WORDS_US / 2;
    cgroup_unthrottle(&keeper->cgroup);
    JailMessage warning = jail_message(JAIL_MESSAGE_WARN);
    jail_message_send(keeper->init_socket, &warning, MSG_DONTWAIT);
    for (int turn = 0; turn < LAST_WORDS_TURNS_MAX; turn++) {
        usleep(LAST_WORDS_US);
        if (cgroup_cpu_us(&keeper->cgroup) >= enough_us ||
            !cgroup_count_threads(&keeper->cgroup, 1).ready)
            return;
    }
}

static void run(Keeper *keeper) {
    JailMessage report = jail_message(JAIL_MESSAGE_OUTCOME);
    JailOutcome *outcome = &report.outcome;
    bool fits = open_jail(keeper);
    uint64_t asked_us = kernel_now_us();
    outcome->end = fits ? JAIL_KILLED : JAIL_MEMORY_LIMIT;
    if (fits)
        watch(keeper, outcome);
    patrol_stop(&keeper->patrol);
    if (keeper->timer.started_us) {
        outcome->setup_us = keeper->timer.started_us - MIN(asked_us, keeper->timer.started_us);
        outcome->wall_us = outcome->wall_us ?: kernel_now_us() - keeper->timer.started_us;
    }
    if (outcome->end == JAIL_TIMEOUT || outcome->end == JAIL_CPU_LIMIT) {
        judge(keeper, outcome); /* First, so that nothing past the limit counts. */
        hear_last_words(keeper);
        kill_jail(keeper);
    } else {
        /* Where init has reported, it is alone already, and its slow exit can wait. */
        if (outcome->end != JAIL_EXITED && outcome->end != JAIL_EXEC_FAILED)
            kill_jail(keeper);
        judge(keeper, outcome);
    }
    if (keeper->opening.keep_scratch && keeper->timer.started_us)
        report.fds[JAIL_SLOT_OBJECT] = space_expose(keeper->space, keeper->uid + 1, keeper->users);
    keeper->timer.started_us = 0;
    /* A jail that ended while it was being opened gives its outcome to the command. */
    while (!keeper->has_command)
        hear_command(keeper);
    JailMessage nothing = jail_message(JAIL_MESSAGE_STARTED);
    tell_started(keeper, &nothing);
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
        else if (request.type != JAIL_MESSAGE_KILL && request.type != JAIL_MESSAGE_MEASURE &&
                 request.type != JAIL_MESSAGE_SAVE)
            quit(keeper);
    }
}

/* Only a new keeper would see a changed image, replace a dead template, or make a new disk. */
static bool is_up_to_date(const Launcher *launcher, const KeeperOrder *order) {
    return !order->root->first_uid && root_is_current(order->root, launcher) &&
           (!order->template || template_is_alive(order->template));
}

void keeper_run(const Launcher *launcher, KeeperOrder order) {
    const RuntimeDriver *driver = &runtime_drivers[order.runtime];
    if (!launcher->host.has_runtime[order.runtime])
        must_fail(ENOTSUP, "this worker has no %s", driver->program);
    must(unshare(CLONE_NEWUTS), "make a namespace");
    int claim = must(openat(launcher->proc, "self/ns/uts", O_RDONLY), "claim a uid");
    uid_t uid = identity_of(launcher->first_uid, claim);
    cpu_leases_hide(launcher->leases);
    if (!driver->filters_itself)
        confine_calls(&launcher->filter.keeper);
    do {
        Keeper keeper = {launcher,    order,        driver,      uid,
                         .space = -1, .mounts = -1, .users = -1, .check_us = NEVER};
        build(&keeper);
        run(&keeper);
        linger(&keeper);
        tear_down(&keeper);
    } while (is_up_to_date(launcher, &order));
    _exit(EXIT_SUCCESS);
}
