#include "worker/jail/inside/confine.h"

#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

#define LOCKED_SECUREBITS                                                                          \
    (SECBIT_NOROOT | SECBIT_NOROOT_LOCKED | SECBIT_NO_SETUID_FIXUP_LOCKED |                        \
     SECBIT_KEEP_CAPS_LOCKED | SECBIT_NO_CAP_AMBIENT_RAISE | SECBIT_NO_CAP_AMBIENT_RAISE_LOCKED)

#define STACK_USUAL_BYTES (8ULL << 20)
/* Libraries are mapped below the stack's room, and more would push them out of TSan's range. */
#define STACK_MAX_BYTES (64ULL << 30)

/*
 * The cgroup does the real limiting. These make every worker's jails alike, as far as its own hard
 * limits allow. RLIMIT_AS stays open: the JVM, Go and Node reserve far more than they use.
 */
static const struct Limit {
    int resource;
    rlim_t soft, hard;
} limits[] = {
    {RLIMIT_CORE, 1, 1}, /* 0 does not stop a dump to a pipe. 1 does, and no file fits it. */
    {RLIMIT_NOFILE, 4096, 16384},
    {RLIMIT_MEMLOCK, 8 << 20, 8 << 20},
    {RLIMIT_AS, RLIM_INFINITY, RLIM_INFINITY},
    {RLIMIT_CPU, RLIM_INFINITY, RLIM_INFINITY},
    {RLIMIT_DATA, RLIM_INFINITY, RLIM_INFINITY},
    {RLIMIT_FSIZE, RLIM_INFINITY, RLIM_INFINITY},
#ifndef IN_GVISOR /* It cannot set these, and the host's scheduler is out of its jobs' reach. */
    {RLIMIT_NICE, 0, 0},
    {RLIMIT_RTPRIO, 0, 0},
    {RLIMIT_SIGPENDING, 4096, 4096},
#endif
};

void confine_resources(void) {
    for (const struct Limit *limit = limits; limit < limits + COUNT_OF(limits); limit++) {
        struct rlimit now;
        must(getrlimit(limit->resource, &now), "read a resource limit");
        rlim_t hard = MIN(now.rlim_max, limit->hard), soft = MIN(hard, limit->soft);
        if (soft != now.rlim_cur || hard != now.rlim_max)
            must(setrlimit(limit->resource, &(struct rlimit){soft, hard}), "set a resource limit");
    }
}

/* The hard limit stays, since contest programs raise their own. */
uint64_t confine_stack(uint64_t bytes) {
    struct rlimit limit;
    must(getrlimit(RLIMIT_STACK, &limit), "read the stack's limit");
    limit.rlim_cur = MIN(MIN(bytes ?: STACK_USUAL_BYTES, STACK_MAX_BYTES), limit.rlim_max);
    must(setrlimit(RLIMIT_STACK, &limit), "set the stack's limit");
    return limit.rlim_cur;
}

void confine_calls(const FilterPart *part) {
    struct sock_fprog program = {part->length, (struct sock_filter *)part->code};
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "load the system-call filter");
}

void confine_heirs(bool allows_root) {
    confine_resources();
    uint64_t kept = allows_root ? CONFINE_ROOT_CAPABILITIES : 0;
    for (int capability = 0; kept & 1 || prctl(PR_CAPBSET_DROP, capability) == 0; capability++)
        kept >>= 1;
    must(errno == EINVAL ? 0 : -1, "empty the bounding set");
#ifndef IN_GVISOR /* It has no securebits. */
    must(prctl(PR_SET_SECUREBITS, allows_root ? 0 : LOCKED_SECUREBITS), "lock the securebits");
#endif
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
}

/* No parent-death signal is needed: the PID namespace ends with init. */
void confine_job(int socket, const Filter *filter, const Account *account) {
    must(kernel_close_others(&socket, 1), "close inherited descriptors");
    must(setsid(), "start a session");
    must(chdir(JAIL_SCRATCH), "enter " JAIL_SCRATCH);
    umask(022);
    must(account ? account_become(account) : kernel_become(JAIL_UID), "become the job's user");
    must(kernel_keep_capabilities(account && account->uid == 0 ? CONFINE_ROOT_CAPABILITIES : 0),
         "drop the capabilities");
    /* The kernel itself would object to the descriptor. */
    if (fsetxattr(-1, "user.a", "", 0, 0) == 0 || errno != EOPNOTSUPP)
        must_fail(EPERM, "the outer system-call filter is not in force");
    confine_calls(&filter->inner);
}
