#include "worker/jail/launcher/placement.h"

#include <sys/mman.h>
#include <sys/param.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

enum {
    LEASE_US = 40000, /* Outlasts the timer's pause between samples of a busy job. */
    REVIEW_US = 12000,
    REVIEW_US_PER_THREAD = 200,
    WAIT_PARTS = 4, /* A job moves once it has lost one part in so many of its time. */
};

CpuLeases *cpu_leases_create(void) {
    CpuLeases *leases =
        mmap(NULL, sizeof *leases, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    must(leases == MAP_FAILED ? -1 : 0, "map memory");
    return leases;
}

void cpu_leases_hide(CpuLeases *leases) {
    must(madvise(leases, sizeof *leases, MADV_DONTFORK), "keep memory from the jails");
}

static void lease(const Placement *placement, uint64_t until_us) {
    for (unsigned cpu = 0, left = placement->count; left; cpu++) {
        if (CPU_ISSET(cpu, &placement->cpus)) {
            placement->leases->busy_until_us[cpu] = until_us;
            left--;
        }
    }
}

/* The launcher's own, which may change at any time. Returns how many there are. */
static unsigned list_cpus(uint16_t cpus[CPU_SETSIZE]) {
    cpu_set_t allowed;
    must(sched_getaffinity(0, sizeof allowed, &allowed), "list the CPUs (at most %d)", CPU_SETSIZE);
    unsigned count = 0;
    for (unsigned cpu = 0, total = (unsigned)CPU_COUNT(&allowed); count < total; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            cpus[count++] = (uint16_t)cpu;
    return count;
}

/* Free ones before busy ones, each in turn from `first`. */
static void choose(Placement *placement, const uint16_t *cpus, unsigned total, unsigned first,
                   uint64_t now_us) {
    cpu_set_t chosen;
    CPU_ZERO(&chosen);
    unsigned count = 0;
    for (unsigned turn = 0; turn / 2 < total && count < placement->count; turn++) {
        unsigned cpu = cpus[(first + turn) % total];
        if (!CPU_ISSET(cpu, &chosen) &&
            (turn >= total || placement->leases->busy_until_us[cpu] <= now_us)) {
            CPU_SET(cpu, &chosen);
            count++;
        }
    }
    placement->cpus = chosen;
    placement->count = count;
    lease(placement, now_us + LEASE_US);
}

bool placement_start(Placement *placement, CpuLeases *leases, double cpus) {
    uint16_t allowed[CPU_SETSIZE];
    unsigned total = list_cpus(allowed), whole = (unsigned)cpus, count = whole + (cpus > whole);
    if (count >= total)
        return false;
    uint64_t now_us = kernel_now_us();
    *placement = (Placement){leases, .count = count, now_us, now_us + REVIEW_US};
    /* The kernel has just found this CPU for the keeper, which is about to leave it. */
    unsigned here = 0;
    for (int own = sched_getcpu(); here + 1 < total && allowed[here] != own;)
        here++;
    choose(placement, allowed, total, here, now_us);
    return true;
}

bool placement_review(Placement *placement, bool is_busy, uint64_t lost_us) {
    if (!placement->leases)
        return false;
    uint64_t now_us = kernel_now_us();
    if (is_busy)
        lease(placement, now_us + LEASE_US);
    if (now_us < placement->next_review_us)
        return false;
    bool waited = lost_us > placement->lost_us + (now_us - placement->reviewed_us) / WAIT_PARTS;
    placement->lost_us = lost_us;
    placement->reviewed_us = now_us;
    placement->next_review_us = now_us + REVIEW_US;
    if (!waited || !is_busy)
        return false;
    /* At random, since the leases know nothing of the host's other work. */
    uint16_t allowed[CPU_SETSIZE];
    unsigned total = list_cpus(allowed);
    cpu_set_t before = placement->cpus;
    choose(placement, allowed, total, arc4random_uniform(total), now_us);
    return !CPU_EQUAL(&before, &placement->cpus);
}

void placement_note_move(Placement *placement, unsigned threads) {
    placement->next_review_us += (uint64_t)threads * REVIEW_US_PER_THREAD;
}

void placement_stop(Placement *placement) {
    if (placement->leases)
        lease(placement, 0);
    placement->leases = NULL;
}
