#include "worker/jail/runtime/serve/family.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "common/base/scope.h"
#include "worker/jail/kernel.h"

enum { ROUNDS_MAX = 2000, ROUND_PAUSE_US = 1000 };

typedef struct Relative {
    pid_t pid, parent, session; /* In this order, for by_pid. */
    bool is_dead, is_doomed;
} Relative;

static int by_pid(const void *a, const void *b) {
    return *(const pid_t *)a - *(const pid_t *)b;
}

static size_t list_pids(pid_t **pids) {
    size_t count = 0;
    DIR *proc = opendir("/proc");
    for (const struct dirent *entry; proc && (entry = readdir(proc));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && count % 256 == 0 && !(*pids = reallocarray(*pids, count + 256, sizeof pid)))
            abort();
        if (pid > 0)
            (*pids)[count++] = pid;
    }
    if (proc)
        closedir(proc);
    if (count)
        qsort(*pids, count, sizeof **pids, by_pid);
    return count;
}

static Relative look_at(pid_t pid) {
    char path[32], text[512];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    kernel_read(AT_FDCWD, path, text, sizeof text);
    char *rest = strrchr(text, ')');
    if (!rest || strlen(rest) < 4)
        return (Relative){pid, .is_dead = true};
    Relative relative = {pid, .is_dead = rest[2] == 'Z'};
    relative.parent = (pid_t)strtol(rest + 3, &rest, 10);
    strtol(rest, &rest, 10); /* The process group. */
    relative.session = (pid_t)strtol(rest, NULL, 10);
    return relative;
}

void family_mark(Family *family) {
    family->spared_count = list_pids(&family->spared);
}

/* gVisor gives orphans to init. There the session finds all but those that have left it. */
static bool belongs(const Family *family, const Relative *one, const Relative *all, size_t count) {
    if (one->pid == family->command ||
        (family->spared_count &&
         bsearch(one, family->spared, family->spared_count, sizeof(pid_t), by_pid)))
        return false;
    const Relative *parent = bsearch(&one->parent, all, count, sizeof *all, by_pid);
    return one->parent == family->minder || one->parent == family->command ||
           (parent && parent->is_doomed) || (one->parent == 1 && one->session == family->command);
}

/* Returns whether it found any alive. */
static bool kill_round(const Family *family) {
    AUTO(free) pid_t *pids = NULL;
    size_t count = list_pids(&pids);
    AUTO(free) Relative *all = calloc(count + 1, sizeof *all);
    if (!all)
        abort();
    for (size_t i = 0; i < count; i++)
        all[i] = look_at(pids[i]);
    bool found = false;
    for (bool more = true; more;) {
        more = false;
        for (Relative *one = all; one < all + count; one++) {
            if (one->is_doomed || !belongs(family, one, all, count))
                continue;
            more = one->is_doomed = true;
            found |= kill(one->pid, SIGKILL) == 0 && !one->is_dead;
        }
    }
    return found;
}

/* The command goes last, since its end is its minder's. Stopped, it starts nothing new. */
void family_kill(const Family *family, int signal) {
    kill(family->command, SIGSTOP);
    for (int round = 0; round < ROUNDS_MAX && kill_round(family); round++)
        usleep(ROUND_PAUSE_US);
    kill(family->command, signal);
    kill(family->command, SIGCONT);
}
