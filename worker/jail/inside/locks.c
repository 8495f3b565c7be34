#include "worker/jail/inside/locks.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "worker/jail/must.h"

enum {
    LOCKS_PER_CALL = 2,            /* One in the middle of another leaves three. */
    MEMORY_PER_HIDDEN_LOCK = 1024, /* A lock takes about a fifth of this. */
};

/*
 * The list has this jail's POSIX locks, but the OFD locks of the whole host. It is slow to read, so
 * a count that would soon have to be repeated counts as full. Returns whether there is room again.
 */
static bool recount(LockCount *count) {
    static char buffer[4096];
    FILE *list = fopen("/proc/locks", "re");
    must(list ? setvbuf(list, buffer, _IOFBF, sizeof buffer) : -1, "count the job's locks");
    uint64_t posix = 0, ofd = 0;
    for (char line[256]; list && fgets(line, sizeof line, list);) {
        posix += strstr(line, " POSIX ") != NULL;
        ofd += strstr(line, " OFDLCK ") != NULL;
    }
    must(!list || ferror(list) ? -1 : fclose(list), "count the job's locks");
    ofd = MIN(count->ofd, ofd);
    if (posix + ofd > LOCKS_MAX / 2)
        return false;
    count->posix = posix;
    count->ofd = ofd;
    return true;
}

bool locks_admit(LockCount *count, bool is_ofd, uint64_t memory_bytes) {
    if (count->posix + count->ofd + LOCKS_PER_CALL > LOCKS_MAX && !recount(count))
        return false;
    if (!is_ofd && count->hidden > memory_bytes / MEMORY_PER_HIDDEN_LOCK)
        return false;
    *(is_ofd ? &count->ofd : &count->posix) += LOCKS_PER_CALL;
    if (count->may_hide && !is_ofd)
        count->hidden += LOCKS_PER_CALL;
    return true;
}
