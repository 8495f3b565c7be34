#include "worker/jail/launcher/trimmer.h"

#include <sys/param.h>

#include "worker/jail/kernel.h"

enum {
    FASTEST_BYTES_PER_US = 4000,
    PAUSE_MAX_US = 200000,
    DYING_US = 200000, /* Until the memory of a killed process is free. */
};

bool trimmer_check(Trimmer *trimmer, const Cgroup *cgroup) {
    uint64_t used_bytes = cgroup_held_bytes(cgroup);
    bool is_over = used_bytes > trimmer->limit_bytes;
    /* Most of the headroom is for the time that the kill takes. */
    uint64_t room_bytes = trimmer->limit_bytes + JAIL_HEADROOM_BYTES / 8 - used_bytes;
    trimmer->due_us = kernel_now_us() +
                      (is_over ? DYING_US : MIN(room_bytes / FASTEST_BYTES_PER_US, PAUSE_MAX_US));
    trimmer->kills += is_over;
    return is_over;
}
