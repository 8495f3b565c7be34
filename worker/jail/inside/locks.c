#include "worker/jail/inside/locks.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "worker/jail/must.h"

enum {
    LOCKS_PER_CALL = 2,            /* One in the middle of another leaves three. */
    MEMORY_PER_HIDDEN_LOCK = 1024, /* A lock takes about a fifth of this. */
};

/* The list has this jail's POSIX locks, but the OFD locks of the whole host. */
static void recount(LockCount *count) {
    FILE *list = fopen("/proc/locks", "re");
    uint64_t posix = 0, ofd = 0;
    for (char line[256]; list && fgets(line, sizeof line, list);) {
        posix += strstr(line, " POSIX ") != NULL;
        ofd += strstr(line, " OFDLCK ") != NULL;
    }
    must(!list || ferror(list) ? -1 : fclose(list), "count the job's locks");
    count->posix = posix;
    count->ofd = MIN(count->ofd, ofd);
}

static bool has_room(const LockCount *count) {
    return count->posix + count->ofd + LOCKS_PER_CALL <= LOCKS_MAX;
}

bool locks_admit(LockCount *count, bool is_ofd, uint64_t memory_bytes) {
    if (!has_room(count))
        recount(count);
    if (!has_room(count) || (!is_ofd && count->hidden > memory_bytes / MEMORY_PER_HIDDEN_LOCK))
        return false;
    *(is_ofd ? &count->ofd : &count->posix) += LOCKS_PER_CALL;
    if (count->may_hide && !is_ofd)
        count->hidden += LOCKS_PER_CALL;
    return true;
}
