#include "worker/unpack/confine.h"

#include <grp.h>
#include <iconv.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "common/base/units.h"

#define MAX_MEMORY_BYTES (2 * GIB)
enum { MAX_CPU_S = 1800 };

static const char *const allowed_calls[] = {
    "brk",        "close",     "exit_group", "fchmod",    "fcntl",  "fstat",
    "ftruncate",  "futex",     "getdents64", "getrandom", "linkat", "lseek",
    "madvise",    "mkdirat",   "mknodat",    "pread64",   "mremap", "munmap",
    "newfstatat", "openat",    "openat2",    "pwrite64",  "read",   "renameat",
    "renameat2",  "symlinkat", "unlinkat",   "utimensat", "write",
};

static int lower_limit(__rlimit_resource_t resource, rlim_t value) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return -1;
    value = value < limit.rlim_max ? value : limit.rlim_max;
    return setrlimit(resource, &(struct rlimit){value, value});
}

static int set_limits(uint64_t max_file_bytes) {
#ifndef __SANITIZE_ADDRESS__ /* Its shadow memory counts as data. */
    if (lower_limit(RLIMIT_DATA, MAX_MEMORY_BYTES) < 0)
        return -1;
#endif
    return lower_limit(RLIMIT_CPU, MAX_CPU_S) | lower_limit(RLIMIT_CORE, 0) |
           lower_limit(RLIMIT_FSIZE, max_file_bytes);
}

static int drop_capabilities(void) {
    cap_t none = cap_init();
    int result = cap_set_proc(none);
    cap_free(none);
    return result;
}

static int filter_calls(void) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    /* No new code: the C library would take its modules from the image, now that that is "/". */
    int code = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1,
                                SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
    for (size_t i = 0; code == 0 && i < COUNT_OF(allowed_calls); i++)
        code = seccomp_rule_add(filter, SCMP_ACT_ALLOW,
                                seccomp_syscall_resolve_name(allowed_calls[i]), 0);
    if (code == 0)
        code = seccomp_load(filter);
    seccomp_release(filter);
    errno = -code;
    return code;
}

int confine_unpacker(uid_t uid, uint64_t max_file_bytes, Error *error) {
    /* The first conversion reads the list of modules, which must be the host's. */
    iconv_t conversion = iconv_open("UTF-8", "ASCII");
    if ((intptr_t)conversion != -1)
        iconv_close(conversion);

    umask(022);
    bool is_root = uid != 0;
    if ((!is_root && unshare(CLONE_NEWUSER) < 0) || chroot(".") < 0)
        return error_errno(error,
                           "cannot confine the unpacker (it needs root, or a user namespace)");
    if (is_root && (setgroups(0, NULL) < 0 || setgid(uid) < 0 || setuid(uid) < 0))
        return error_errno(error, "the unpacker cannot become uid %u (see --first-uid)", uid);
    if (chdir("/") < 0 || set_limits(max_file_bytes) < 0 || drop_capabilities() < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || filter_calls() < 0)
        return error_errno(error, "cannot confine the unpacker");
    return 0;
}
