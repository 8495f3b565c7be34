#include "worker/jail/launcher/locks.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

enum {
    LOOK_CPU_US = 20000,
    COUNT_GROWTH_BYTES = 4 << 20, /* About 20,000 locks. */
    READS_MAX = 100000,           /* Of descriptors and locks, in one count. */
    SEEN_BITS = 1 << 20,
    /* Hiding a few locks to a file gains nothing, since the cgroup is charged for the file. */
    SUSPECT_OFD_LOCKS = 16,
    SUSPECT_GROWTH_BYTES = 32 << 20,
    ANY_GROWTH_BYTES = 128 << 20,
    HOST_LOCKS_MAX = 50000,
};

#define SLAB_KEY "nr_slab_unreclaimable "

/* Threads, children and copied descriptors all list the same lock, which is to count once. */
typedef struct LockTally {
    unsigned reads, locks, ofd_locks;
    uint8_t seen[SEEN_BITS / CHAR_BIT];
} LockTally;

/* Not from /proc/meminfo, which a container may be shown a copy of. */
static uint64_t kernel_bytes(void) {
    char text[4096];
    must(kernel_read(AT_FDCWD, "/proc/vmstat", text, sizeof text), "read /proc/vmstat");
    const char *line = strstr(text, SLAB_KEY);
    if (!line)
        must_fail(ENOTSUP, "this kernel does not count its own memory");
    return strtoull(line + strlen(SLAB_KEY), NULL, 10) * (uint64_t)getpagesize();
}

bool locks_need_counting(LockWatch *watch, uint64_t cpu_us) {
    if (cpu_us < watch->looked_cpu_us + LOOK_CPU_US)
        return false;
    watch->looked_cpu_us = cpu_us;
    uint64_t bytes = watch->kernel_bytes = kernel_bytes();
    watch->least_bytes = MIN(watch->least_bytes ?: bytes, bytes);
    watch->counted_bytes = MIN(watch->counted_bytes ?: bytes, bytes);
    return bytes >= watch->counted_bytes + COUNT_GROWTH_BYTES;
}

static bool is_done(const LockTally *tally) {
    return tally->reads >= READS_MAX || tally->locks > JAIL_LOCKS_MAX;
}

/* From its kind onwards, a line has the lock's owner, file and range. */
static void add_line(LockTally *tally, const char *line) {
    const char *ofd = strstr(line, " OFDLCK "), *lock = ofd ?: strstr(line, " POSIX ");
    if (strncmp(line, "lock:", strlen("lock:")) != 0 || !lock)
        return;
    tally->reads++;
    uint32_t hash = 0;
    while (*lock)
        hash = hash * 16777619 ^ (uint8_t)*lock++;
    if (isset(tally->seen, hash % SEEN_BITS))
        return;
    tally->seen[hash % SEEN_BITS / CHAR_BIT] |= (uint8_t)(1U << hash % CHAR_BIT);
    tally->locks++;
    tally->ofd_locks += ofd != NULL;
}

/* Threads and descriptors come and go meanwhile. */
static void add_thread(LockTally *tally, pid_t thread) {
    char path[64], line[256];
    DIR *descriptors = opendir(FORMAT(path, "/proc/%d/task/%d/fdinfo", thread, thread));
    if (!descriptors)
        return;
    for (const struct dirent *entry; !is_done(tally) && (entry = readdir(descriptors));) {
        tally->reads++;
        FILE *info = fdopen(openat(dirfd(descriptors), entry->d_name, O_RDONLY | O_CLOEXEC), "r");
        while (info && !is_done(tally) && fgets(line, sizeof line, info))
            add_line(tally, line);
        if (info)
            fclose(info);
    }
    closedir(descriptors);
}

/* Reading this list holds up every locker on the host, so it is the last resort. */
static bool host_has_too_many(void) {
    FILE *list = fopen("/proc/locks", "re");
    unsigned count = 0;
    for (char line[256]; list && count <= HOST_LOCKS_MAX && fgets(line, sizeof line, list);)
        count++;
    must(list ? fclose(list) : -1, "count the host's locks");
    return count > HOST_LOCKS_MAX;
}

LockFinding locks_count(LockWatch *watch, const Cgroup *cgroup) {
    watch->counted_bytes = watch->kernel_bytes;
    LockTally tally = {0};
    FILE *threads = cgroup_list_threads(cgroup);
    for (pid_t thread; !is_done(&tally) && (thread = cgroup_next_thread(threads));)
        add_thread(&tally, thread);
    fclose(threads);
    if (tally.locks > JAIL_LOCKS_MAX)
        return LOCKS_TOO_MANY;
    uint64_t room = tally.ofd_locks > SUSPECT_OFD_LOCKS ? SUSPECT_GROWTH_BYTES : ANY_GROWTH_BYTES;
    if (watch->kernel_bytes < watch->least_bytes + room)
        return LOCKS_FEW;
    if (host_has_too_many())
        return LOCKS_OF_UNKNOWN_OWNER;
    watch->least_bytes = watch->kernel_bytes; /* Something else has grown. */
    return LOCKS_FEW;
}
