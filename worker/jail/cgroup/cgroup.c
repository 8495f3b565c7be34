#include "worker/jail/cgroup/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

enum {
    PERIOD_US = 100000, /* The kernel's default. */
    QUOTA_MIN_US = 1000,
    CREATE_ATTEMPTS = 10,
    OOM_SLACK_BYTES = 4 << 20, /* A failed charge may be a huge page, or a batch. */
};

static const JailLimits usual_limits = {.memory_bytes = 512 << 20, .processes = 128, .cpus = 1};

static int folder(const Cgroup *cgroup, Controller controller) {
    return cgroup->folders[cgroup->hierarchy->folder_of[controller]];
}

static int try_set(const Cgroup *cgroup, Controller controller, const char *file, uint64_t value) {
    char text[24];
    return kernel_write(folder(cgroup, controller), file, FORMAT(text, "%" PRIu64, value));
}

static void set(const Cgroup *cgroup, Controller controller, const char *file, uint64_t value) {
    must(try_set(cgroup, controller, file, value), "set the cgroup's %s", file);
}

/* For the files that one version lacks, or a kernel without swap or socket accounting. */
static void set_if_present(const Cgroup *cgroup, const char *file, uint64_t value) {
    if (file && try_set(cgroup, CONTROLLER_MEMORY, file, value) < 0 && errno != ENOENT)
        must(-1, "set the cgroup's %s", file);
}

static int open_gauge(const Cgroup *cgroup, Controller controller, const char *file) {
    return must(openat(folder(cgroup, controller), file, O_RDONLY | O_CLOEXEC), "open %s", file);
}

/* The number after `key` at the start of a line. An empty key reads a file that is one number. */
static uint64_t read_gauge(int gauge, const char *key) {
    char text[1024], *rest = text;
    text[must(pread(gauge, text, sizeof text - 1, 0), "read the cgroup's counts")] = '\0';
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (strncmp(line, key, strlen(key)) == 0)
            return strtoull(line + strlen(key), NULL, 10);
    must_fail(ENOTSUP, "this kernel's cgroups do not count \"%s\"", key);
}

static uint64_t get(const Cgroup *cgroup, Controller controller, const char *file,
                    const char *key) {
    AUTO(close) int gauge = open_gauge(cgroup, controller, file);
    return read_gauge(gauge, key);
}

/* Another launcher's sweep may remove the folder before it is locked, and its door with it. */
static void make_locked_folder(Cgroup *cgroup, unsigned index) {
    int parent = cgroup->hierarchy->folders[index];
    for (int attempt = 0; attempt < CREATE_ATTEMPTS; attempt++) {
        bool is_new = mkdirat(parent, cgroup->name, 0700) == 0;
        if (!is_new && errno != EEXIST)
            break;
        AUTO(close) int fd = openat(parent, cgroup->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0 || flock(fd, LOCK_EX) < 0)
            continue;
        AUTO(close) int door = openat(fd, cgroup->version->door, O_WRONLY | O_CLOEXEC);
        if (door >= 0 && is_new) {
            cgroup->folders[index] = fd_take(&fd);
            cgroup->doors[index] = fd_take(&door);
            return;
        }
        if (door >= 0)
            unlinkat(parent, cgroup->name, AT_REMOVEDIR); /* It has another job's counts. */
    }
    must(-1, "make the cgroup %s", cgroup->name);
}

/* v1 kills one process and lets the rest go on, so the keeper has to hear of it. */
static void watch_oom(Cgroup *cgroup) {
    cgroup->oom_event = must(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd");
    char text[32];
    FORMAT(text, "%d %d", cgroup->oom_event, cgroup->oom_gauge);
    must(kernel_write(folder(cgroup, CONTROLLER_MEMORY), "cgroup.event_control", text),
         "watch the cgroup's memory");
}

void cgroup_create(Cgroup *cgroup, const Hierarchy *hierarchy, uid_t uid) {
    const CgroupVersion *version = hierarchy->version;
    *cgroup = (Cgroup){hierarchy, version, .oom_event = -1, .limits = {.memory_bytes = UINT64_MAX}};
    FORMAT(cgroup->name, HIERARCHY_PREFIX "%u", uid);
    for (unsigned i = 0; i < hierarchy->count; i++)
        make_locked_folder(cgroup, i);
    cgroup->cpu_gauge = open_gauge(cgroup, CONTROLLER_CPUACCT, version->cpu_usage.file);
    cgroup->oom_gauge = open_gauge(cgroup, CONTROLLER_MEMORY, version->memory_events);
    set_if_present(cgroup, version->swap_off, 0);
    if (version->oom_kills_all)
        set(cgroup, CONTROLLER_MEMORY, version->oom_kills_all, 1);
    else
        watch_oom(cgroup);
    cgroup_limit(cgroup, &usual_limits);
}

static bool limit_memory(const Cgroup *cgroup, uint64_t bytes) {
    const CgroupVersion *version = cgroup->version;
    /* At no moment may the limit on memory exceed the one on memory plus swap. */
    bool rises = bytes > cgroup->limits.memory_bytes;
    if (rises)
        set_if_present(cgroup, version->memory_and_swap, bytes);
    if (try_set(cgroup, CONTROLLER_MEMORY, version->memory_limit, bytes) < 0) {
        must(errno == EBUSY ? 0 : -1, "set the cgroup's memory limit");
        return false;
    }
    if (!rises)
        set_if_present(cgroup, version->memory_and_swap, bytes);
    set_if_present(cgroup, version->socket_memory, bytes);
    return true;
}

void cgroup_survive_oom(const Cgroup *cgroup) {
    if (cgroup->version->oom_kills_all)
        set(cgroup, CONTROLLER_MEMORY, cgroup->version->oom_kills_all, 0);
}

void cgroup_unthrottle(const Cgroup *cgroup) {
    kernel_write(folder(cgroup, CONTROLLER_CPU), cgroup->version->cpu_quota,
                 cgroup->version->no_quota);
}

static void limit_cpu(const Cgroup *cgroup, double cpus) {
    const CgroupVersion *version = cgroup->version;
    uint64_t quota_us = (uint64_t)MAX(cpus * PERIOD_US, QUOTA_MIN_US);
    if (try_set(cgroup, CONTROLLER_CPU, version->cpu_quota, quota_us) < 0) {
        /* v1 refuses a quota above an ancestor's. That tighter one then holds the job. */
        must(errno == EINVAL && !version->is_unified ? 0 : -1, "set the cgroup's CPU quota");
        cgroup_unthrottle(cgroup);
    }
    /* Under contention, jobs share the CPUs in proportion. The default weight stands for one. */
    if (cpus != 1)
        set(cgroup, CONTROLLER_CPU, version->cpu_weight,
            (uint64_t)(MIN(MAX(cpus, 0.01), 100) * version->usual_weight));
}

bool cgroup_limit(Cgroup *cgroup, const JailLimits *limits) {
    if (limits->processes != cgroup->limits.processes)
        set(cgroup, CONTROLLER_PIDS, "pids.max", limits->processes + 1); /* One is init. */
    if (limits->cpus != cgroup->limits.cpus)
        limit_cpu(cgroup, limits->cpus);
    bool fits = limits->memory_bytes == cgroup->limits.memory_bytes ||
                limit_memory(cgroup, limits->memory_bytes);
    cgroup->limits = *limits;
    return fits;
}

void cgroup_remove(Cgroup *cgroup) {
    fd_close(&cgroup->oom_event);
    fd_close(&cgroup->oom_gauge);
    fd_close(&cgroup->cpu_gauge);
    for (unsigned i = 0; i < cgroup->hierarchy->count; i++) {
        fd_close(&cgroup->doors[i]);
        must(unlinkat(cgroup->hierarchy->folders[i], cgroup->name, AT_REMOVEDIR),
             "remove the cgroup %s", cgroup->name);
        fd_close(&cgroup->folders[i]);
    }
}

int cgroup_clone_target(const Cgroup *cgroup) {
    return cgroup->version->is_unified ? cgroup->folders[0] : -1;
}

void cgroup_join(const Cgroup *cgroup) {
    for (unsigned i = 0; !cgroup->version->is_unified && i < cgroup->hierarchy->count; i++)
        must(write(cgroup->doors[i], "0", 1), "join the jail's cgroup");
}

uint64_t cgroup_cpu_us(const Cgroup *cgroup) {
    return read_gauge(cgroup->cpu_gauge, cgroup->version->cpu_usage.key) /
           cgroup->version->cpu_units_per_us;
}

/* One that has gone since it was listed has just been running. */
static bool is_ready(long thread) {
    char path[64], text[96];
    /* The entry of a whole process would add up all its threads. */
    if (kernel_read(AT_FDCWD, FORMAT(path, "/proc/%ld/task/%ld/stat", thread, thread), text,
                    sizeof text) <= 0)
        return errno == ENOENT || errno == ESRCH;
    const char *name_end = strrchr(text, ')');
    return name_end && strncmp(name_end, ") R", 3) == 0;
}

FILE *cgroup_list_threads(const Cgroup *cgroup) {
    FILE *list = fdopen(open_gauge(cgroup, CONTROLLER_CPU, cgroup->version->threads), "r");
    if (!list)
        must_fail(errno, "cannot list the job's threads");
    return list;
}

pid_t cgroup_next_thread(FILE *list) {
    char line[32];
    return fgets(line, sizeof line, list) ? (pid_t)strtol(line, NULL, 10) : 0;
}

CgroupThreads cgroup_count_threads(const Cgroup *cgroup, double enough) {
    FILE *list = cgroup_list_threads(cgroup);
    CgroupThreads threads = {0};
    for (pid_t thread; threads.ready < enough && (thread = cgroup_next_thread(list));
         threads.read++)
        threads.ready += is_ready(thread);
    fclose(list);
    return threads;
}

uint64_t cgroup_peak_memory_bytes(const Cgroup *cgroup) {
    return get(cgroup, CONTROLLER_MEMORY, cgroup->version->memory_peak, "");
}

uint64_t cgroup_held_bytes(const Cgroup *cgroup) {
    AUTO(close) int gauge = open_gauge(cgroup, CONTROLLER_MEMORY, "memory.stat");
    return read_gauge(gauge, cgroup->version->anonymous_key) + read_gauge(gauge, "shmem ");
}

uint64_t cgroup_refused_forks(const Cgroup *cgroup) {
    return get(cgroup, CONTROLLER_PIDS, "pids.events", "max ");
}

uint64_t cgroup_oom_kills(const Cgroup *cgroup) {
    return read_gauge(cgroup->oom_gauge, "oom_kill ");
}

CgroupOom cgroup_oom(Cgroup *cgroup) {
    bool killed = cgroup_oom_kills(cgroup) > cgroup->past_kills;
    if (cgroup->oom_event >= 0) {
        /* The event comes before the kill, and also when it is an ancestor that ran out. */
        eventfd_t count;
        cgroup->oom_signalled |= eventfd_read(cgroup->oom_event, &count) == 0;
        if (cgroup->oom_signalled &&
            cgroup_peak_memory_bytes(cgroup) + OOM_SLACK_BYTES >= cgroup->limits.memory_bytes)
            return CGROUP_OOM_JOB;
    } else if (killed && read_gauge(cgroup->oom_gauge, "oom ") > cgroup->past_ooms) {
        return CGROUP_OOM_JOB;
    }
    return killed ? CGROUP_OOM_HOST : CGROUP_OOM_NONE;
}

void cgroup_forget_oom(Cgroup *cgroup) {
    cgroup->past_kills = cgroup_oom_kills(cgroup);
    cgroup->past_ooms = cgroup->oom_event < 0 ? read_gauge(cgroup->oom_gauge, "oom ") : 0;
    cgroup->oom_signalled = false;
}
