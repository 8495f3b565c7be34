#include "worker/jail/cgroup/hierarchy.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

#define LEAF HIERARCHY_PREFIX "supervisor"
#define FIX                                                                                        \
    "Run Mayfly in a writable cgroup with the memory, pids and cpu controllers: a systemd unit "   \
    "with Delegate=yes, `systemd-run --user --scope -p Delegate=yes COMMAND` (cgroup v2 only; as " \
    "root, leave out --user), or a container with "                                                \
    "/sys/fs/cgroup mounted read-write"

enum { LINE_SIZE = 2 * PATH_MAX, MOVE_ATTEMPTS = 30, MOVE_PAUSE_US = 2000 };

static const char *const names[CONTROLLERS] = {"memory", "pids", "cpu", "cpuacct"};

typedef struct Location {
    char path[PATH_MAX];
    size_t mount_length; /* How much of the path is the mount point. */
} Location;

static bool list_has(const char *list, const char *name) {
    char padded[LINE_SIZE], wanted[32];
    return strstr(FORMAT(padded, ",%s,", list), FORMAT(wanted, ",%s,", name));
}

static FILE *must_open(const char *path) {
    FILE *file = fopen(path, "re");
    must(file ? 0 : -1, "read %s", path);
    return file;
}

/* This process's group for a v1 controller, or on v2 for "". */
static bool own_group(const char *controller, char group[PATH_MAX]) {
    FILE *file = must_open("/proc/self/cgroup");
    char line[LINE_SIZE];
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        found = rest && list_has(controllers, controller);
        if (found)
            must_format(group, PATH_MAX, "%s", strsep(&rest, "\n"));
    }
    fclose(file);
    return found;
}

/* A container may mount only a part of the hierarchy, which mountinfo calls the root. */
static bool locate_in_mount(const char *line, const char *controller, const char *group,
                            Location *location) {
    char root[4096], point[4096], type[16], options[256];
    const char *tail = strstr(line, " - ");
    if (!tail || sscanf(line, "%*s %*s %*s %4095s %4095s", root, point) != 2 ||
        sscanf(tail, " - %15s %*s %255s", type, options) != 2)
        return false;
    if (strcmp(type, *controller ? "cgroup" : "cgroup2") != 0 ||
        (*controller && !list_has(options, controller)))
        return false;
    size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, length) != 0 || (group[length] && group[length] != '/'))
        return false;
    FORMAT(location->path, "%s%s", point, strcmp(group, "/") == 0 ? "" : group + length);
    location->mount_length = strlen(point);
    return true;
}

static void locate(const char *controller, Location *location) {
    char group[PATH_MAX], line[LINE_SIZE];
    bool found = false;
    if (own_group(controller, group)) {
        FILE *file = must_open("/proc/self/mountinfo");
        while (fgets(line, sizeof line, file))
            found |= locate_in_mount(line, controller, group, location); /* The last is on top. */
        fclose(file);
    }
    if (!found)
        must_fail(ENOENT, "no %s cgroup is mounted, so jobs cannot be limited. " FIX,
                  *controller ? controller : "v1 or v2");
    /* Another launcher may have moved us into the leaf already. */
    char *last = strrchr(location->path, '/');
    if (last && strcmp(last + 1, LEAF) == 0)
        *last = '\0';
}

static int open_folder(const char *path) {
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || faccessat(folder, ".", W_OK, AT_EACCESS) < 0)
        must_fail(errno, "cannot make cgroups in %s: %s. " FIX, path, strerror(errno));
    return folder;
}

static void move_to_leaf(int folder) {
    if (mkdirat(folder, LEAF, 0755) < 0 && errno != EEXIST)
        return;
    char pids[LINE_SIZE], *rest = pids;
    kernel_read(folder, "cgroup.procs", pids, sizeof pids);
    for (const char *pid = strsep(&rest, "\n"); rest; pid = strsep(&rest, "\n"))
        kernel_write(folder, LEAF "/cgroup.procs", pid);
}

/*
 * On v2 a group that hands controllers to its children may hold no process, so its processes move
 * to a leaf, where the same limits cover them. They may fork meanwhile, hence the attempts.
 */
static void delegate(int folder, const char *path) {
    for (int attempt = 1; kernel_write(folder, "cgroup.subtree_control", "+memory +pids +cpu") < 0;
         attempt++) {
        if (errno != EBUSY || attempt == MOVE_ATTEMPTS)
            must_fail(errno, "cannot enable controllers in the cgroup %s: %s. " FIX, path,
                      errno == ENOENT ? "it was not given all three" : strerror(errno));
        move_to_leaf(folder);
        usleep((useconds_t)(attempt - 1) * MOVE_PAUSE_US); /* One that is exiting cannot move. */
    }
}

/* A setting's first number, or 0 if it is absent or unlimited. `second` gets the next, if any. */
static double read_limit(const char *folder, const char *name, double *second) {
    char path[PATH_MAX], text[64], *rest;
    kernel_read(AT_FDCWD, FORMAT(path, "%s/%s", folder, name), text, sizeof text);
    double first = strtod(text, &rest);
    if (second)
        *second = strtod(rest, NULL);
    return first > 0 ? first : 0;
}

static double memory_limit(const char *folder, const CgroupVersion *version) {
    return read_limit(folder, version->memory_limit, NULL);
}

static double cpu_limit(const char *folder, const CgroupVersion *version) {
    double period = 0;
    double quota = read_limit(folder, version->cpu_quota, &period);
    if (version->cpu_period)
        period = read_limit(folder, version->cpu_period, NULL);
    return period > 0 ? quota / period : 0;
}

/* The least of `least` and the limits from this group up to the top. */
static double tightest(Location location, const CgroupVersion *version,
                       double (*limit_of)(const char *, const CgroupVersion *), double least) {
    while (strlen(location.path) >= location.mount_length) {
        double limit = limit_of(location.path, version);
        if (limit > 0 && limit < least)
            least = limit;
        *strrchr(location.path, '/') = '\0';
    }
    return least;
}

static void measure(const Location *locations, const CgroupVersion *version, JailHost *host) {
    cpu_set_t cpus;
    long cpu_count = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus)
                                                                   : sysconf(_SC_NPROCESSORS_ONLN);
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    host->cpus = tightest(locations[CONTROLLER_CPU], version, cpu_limit, (double)cpu_count);
    host->memory_bytes =
        (uint64_t)tightest(locations[CONTROLLER_MEMORY], version, memory_limit, memory);
}

void hierarchy_open(Hierarchy *hierarchy, JailHost *host) {
    char group[PATH_MAX];
    Location locations[CONTROLLERS];
    *hierarchy = (Hierarchy){.version = own_group("memory", group) ? &cgroup_v1 : &cgroup_v2};
    for (unsigned i = 0; i < CONTROLLERS; i++) {
        locate(hierarchy->version->is_unified ? "" : names[i], &locations[i]);
        unsigned same = 0;
        while (strcmp(locations[same].path, locations[i].path) != 0)
            same++;
        if (same < i) {
            hierarchy->folder_of[i] = hierarchy->folder_of[same];
        } else {
            hierarchy->folder_of[i] = hierarchy->count;
            hierarchy->folders[hierarchy->count++] = open_folder(locations[i].path);
        }
    }
    if (hierarchy->version->is_unified)
        delegate(hierarchy->folders[0], locations[0].path);
    measure(locations, hierarchy->version, host);
}

static bool is_jail_name(const char *name) {
    size_t prefix = strlen(HIERARCHY_PREFIX);
    return strncmp(name, HIERARCHY_PREFIX, prefix) == 0 && isdigit(name[prefix]) &&
           !name[prefix + strspn(name + prefix, "0123456789")];
}

static void sweep_folder(int parent) {
    DIR *listing = fdopendir(openat(parent, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (!is_jail_name(entry->d_name))
            continue;
        AUTO(close) int group = openat(parent, entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        /* If it has been removed since we opened it, the name may be a new jail's by now. */
        if (group >= 0 && flock(group, LOCK_EX | LOCK_NB) == 0 &&
            faccessat(group, "cgroup.procs", F_OK, 0) == 0)
            unlinkat(parent, entry->d_name, AT_REMOVEDIR);
    }
    closedir(listing);
}

void hierarchy_sweep(const Hierarchy *hierarchy) {
    for (unsigned i = 0; i < hierarchy->count; i++)
        sweep_folder(hierarchy->folders[i]);
}
