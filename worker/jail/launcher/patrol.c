#include "worker/jail/launcher/patrol.h"

#include "worker/jail/must.h"

/* A thread that has just ended needs no CPU. Those that it made have as many as it had. */
static void move_thread(const Patrol *patrol, pid_t thread) {
    if (sched_setaffinity(thread, sizeof(cpu_set_t), &patrol->placement.cpus) < 0 && errno != ESRCH)
        must(-1, "give the job its CPUs");
}

static unsigned move(const Patrol *patrol, pid_t alone) {
    unsigned count = 0;
    must(seteuid(patrol->owner), "take the jail's uid");
    if (alone) {
        move_thread(patrol, alone);
    } else {
        FILE *threads = cgroup_list_threads(patrol->cgroup);
        for (pid_t thread; (thread = cgroup_next_thread(threads)); count++)
            move_thread(patrol, thread);
        fclose(threads);
    }
    must(seteuid(0), "take back the keeper's uid");
    return count;
}

void patrol_start(Patrol *patrol, CpuLeases *leases, double cpus, pid_t alone) {
    if (placement_start(&patrol->placement, leases, cpus))
        move(patrol, alone);
}

bool patrol_check(Patrol *patrol, const JobTimer *timer, JailOutcome *outcome) {
    if (placement_review(&patrol->placement, timer->wanted_cpus > 0, timer->lost_us))
        placement_note_move(&patrol->placement, move(patrol, 0));
    if (!locks_need_counting(&patrol->locks, timer->cpu_us))
        return true;
    must(seteuid(patrol->owner), "take the jail's uid");
    LockFinding finding = locks_count(&patrol->locks, patrol->cgroup);
    must(seteuid(0), "take back the keeper's uid");
    if (finding == LOCKS_FEW)
        return true;
    outcome->hit_locks = finding == LOCKS_TOO_MANY;
    outcome->end = outcome->hit_locks ? JAIL_MEMORY_LIMIT : JAIL_HOST_OOM;
    return false;
}

void patrol_stop(Patrol *patrol) {
    placement_stop(&patrol->placement);
}
