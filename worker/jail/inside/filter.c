#include "worker/jail/inside/filter.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "worker/jail/must.h"

#define NAMESPACE_FLAGS                                                                            \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |     \
     CLONE_NEWCGROUP)
/* The kernel reads these arguments as 32 bits, so the upper half must not hide a match. */
#define INT_IS(index, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, UINT32_MAX, (value))

/* The calls that these lists were written for: those of Linux 6.4. Numbers jump from 334 to 424. */
enum { OLD_CALLS_END = 335, NEW_CALLS_START = 424, CALLS_MAX = 451 };
enum { GET_REGISTERS = 12 }; /* PTRACE_GETREGS, which not every architecture names. */

typedef enum Fate { FATE_ALLOW, FATE_REFUSE, FATE_UNKNOWN, FATES } Fate;

/* Call numbers from `first` up to the next range's share one fate. */
typedef struct Range {
    unsigned first;
    Fate fate;
} Range;

typedef struct Ranges {
    Range items[CALLS_MAX + 1];
    size_t count;
} Ranges;

/* By name, since each architecture has only some of them. */
static const char allowed[] =
    /* Files */
    " access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat "
    "faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchown fchownat fcntl "
    "fdatasync flock fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 lchown "
    "link linkat lseek lstat mkdir mkdirat mknod mknodat newfstatat open openat openat2 pipe pipe2 "
    "pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv "
    "rename renameat renameat2 rmdir sendfile splice stat statfs statx symlink symlinkat "
    "sync_file_range tee truncate umask unlink unlinkat utime utimensat utimes write writev "
    "fgetxattr flistxattr fremovexattr getxattr lgetxattr listxattr llistxattr "
    "lremovexattr removexattr "
    /* Waiting for events */
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 "
    "inotify_add_watch inotify_init inotify_init1 inotify_rm_watch poll ppoll pselect6 select "
    /* Memory */
    "brk get_mempolicy madvise membarrier memfd_create mincore mlock mlock2 "
    "mlockall mmap mprotect mremap msync munlock munlockall munmap pkey_alloc pkey_free "
    "pkey_mprotect "
    /* Processes and threads */
    "arch_prctl execve execveat exit exit_group fork futex futex_waitv "
    "get_robust_list getcpu getpgid getpgrp getpid getppid getpriority getrlimit "
    "getrusage getsid gettid personality ioprio_get ioprio_set pidfd_open prctl prlimit64 "
    "restart_syscall "
    "rseq sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr "
    "sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr "
    "sched_setparam sched_setscheduler sched_yield set_robust_list set_tid_address setpgid "
    "setpriority setrlimit setsid vfork wait4 waitid "
    /* Identity, which can only stay as it is, and further confinement */
    "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid "
    "setgid setgroups setregid setresgid setresuid setreuid setuid landlock_add_rule "
    "landlock_create_ruleset landlock_restrict_self seccomp "
    /* Signals */
    "kill pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo "
    "rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd signalfd4 "
    "tgkill tkill "
    /* Time and the system */
    "alarm clock_getres clock_gettime clock_nanosleep getitimer getrandom gettimeofday nanosleep "
    "setitimer sysinfo time timer_create timer_delete timer_getoverrun timer_gettime "
    "timer_settime timerfd_create timerfd_gettime timerfd_settime times uname "
    /* Sockets and IPC, within the jail's own namespaces */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg "
    "recvmsg sendmmsg sendmsg sendto setsockopt shutdown mq_getsetattr mq_notify mq_open "
    "mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop "
    "semtimedop shmat shmctl shmdt shmget "
    /* Those whose arguments have been screened */
    "clone ioctl ptrace socket socketpair ";

/* What a keeper, an init or a warm template needs beyond those. */
static const char for_building[] = " clone3 fsconfig fspick mount mount_setattr move_mount "
                                   "open_tree setdomainname sethostname setns unshare ";

static void check(int result) {
    errno = -result;
    must(result, "compile the system-call filter");
}

#define REFUSE(filter, code, call, ...)                                                            \
    check(seccomp_rule_add_array((filter), SCMP_ACT_ERRNO(code), SCMP_SYS(call),                   \
                                 COUNT_OF(((struct scmp_arg_cmp[]){__VA_ARGS__})),                 \
                                 (struct scmp_arg_cmp[]){__VA_ARGS__}))

static void screen_sockets(scmp_filter_ctx filter) {
    REFUSE(filter, EAFNOSUPPORT, socketpair, SCMP_A0(SCMP_CMP_NE, AF_UNIX));
    REFUSE(filter, EAFNOSUPPORT, socket, SCMP_A0(SCMP_CMP_GT, AF_NETLINK));
    REFUSE(filter, EAFNOSUPPORT, socket, INT_IS(0, AF_NETLINK),
           SCMP_A2(SCMP_CMP_NE, NETLINK_ROUTE));
    for (unsigned family = 0; family < AF_NETLINK; family++)
        if (family != AF_UNIX && family != AF_INET && family != AF_INET6)
            REFUSE(filter, EAFNOSUPPORT, socket, INT_IS(0, family));
    /* SCTP, DCCP and their like would have the host load modules that few have reviewed. */
    REFUSE(filter, EPROTONOSUPPORT, socket, SCMP_A2(SCMP_CMP_GT, IPPROTO_UDP));
    REFUSE(filter, EPROTONOSUPPORT, socket, SCMP_A1(SCMP_CMP_MASKED_EQ, 0xf, SOCK_DCCP));
    REFUSE(filter, EPROTONOSUPPORT, socket, SCMP_A0(SCMP_CMP_NE, AF_UNIX),
           SCMP_A1(SCMP_CMP_MASKED_EQ, 0xf, SOCK_SEQPACKET));
}

static void screen_arguments(scmp_filter_ctx filter) {
    for (unsigned flag = 1; flag <= NAMESPACE_FLAGS; flag <<= 1)
        if (flag & NAMESPACE_FLAGS)
            REFUSE(filter, EPERM, clone, SCMP_A0(SCMP_CMP_MASKED_EQ, flag, flag));
    REFUSE(filter, EPERM, ioctl, INT_IS(1, TIOCSTI));
    REFUSE(filter, EPERM, ioctl, INT_IS(1, TIOCLINUX));
    REFUSE(filter, EPERM, ioctl, INT_IS(1, TIOCSETD)); /* Line disciplines are modules too. */
    /* Sanitizers need the persona without address randomisation. With the top bit, it only asks. */
    const unsigned weak[] = {READ_IMPLIES_EXEC, MMAP_PAGE_ZERO};
    for (size_t i = 0; i < COUNT_OF(weak); i++)
        REFUSE(filter, EPERM, personality,
               SCMP_A0(SCMP_CMP_MASKED_EQ, weak[i] | 1U << 31, weak[i]));
    /* Lowering this limit to 0 would let the host's crash handler at the job. Feign success. */
    REFUSE(filter, 0, setrlimit, INT_IS(0, RLIMIT_CORE));
    REFUSE(filter, 0, prlimit64, INT_IS(1, RLIMIT_CORE), SCMP_A2(SCMP_CMP_NE, 0));
    /* No cgroup is charged for an ACL on tmpfs. Programs expect this errno of a file system. */
    const int setters[] = {SCMP_SYS(setxattr), SCMP_SYS(lsetxattr), SCMP_SYS(fsetxattr)};
    for (size_t i = 0; i < COUNT_OF(setters); i++)
        check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EOPNOTSUPP), setters[i], 0));
    screen_sockets(filter);
}

static void append(FilterPart *part, struct sock_filter instruction) {
    check(part->length < FILTER_LENGTH_MAX ? 0 : -E2BIG);
    part->code[part->length++] = instruction;
}

/* Refuses other ABIs and bad arguments. All else goes on to the instructions that follow. */
static void compile_screen(FilterPart *part) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    check(filter ? 0 : -ENOMEM);
    check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS));
    screen_arguments(filter);
    AUTO(close) int fd = must(memfd_create("filter", MFD_CLOEXEC), "make a memfd");
    check(seccomp_export_bpf(filter, fd));
    seccomp_release(filter);
    struct sock_filter *code = part->code;
    int size = must(pread(fd, code, sizeof part->code, 0), "read the filter");
    part->length = (unsigned short)((size_t)size / sizeof *code);
    for (unsigned i = 0; i < part->length; i++)
        if (code[i].code == (BPF_RET | BPF_K) && code[i].k == SECCOMP_RET_ALLOW)
            code[i] = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, part->length - i - 1);
}

static void append_step(FilterPart *part, uint16_t code, uint32_t value) {
    append(part, (struct sock_filter)BPF_STMT(code, value));
}

static void append_load(FilterPart *part, size_t offset) {
    append_step(part, BPF_LD | BPF_W | BPF_ABS, (uint32_t)offset);
}

static void append_test(FilterPart *part, uint32_t value, unsigned if_so, unsigned if_not) {
    append(part, (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, (uint8_t)if_so,
                                              (uint8_t)if_not));
}

/*
 * With these LeakSanitizer stops its own threads and reads their registers. None of them writes.
 * Other calls go on to what follows. Like that, this expects the call's number to be loaded.
 */
static void compile_tracing(FilterPart *part) {
    static const uint32_t requests[] = {PTRACE_ATTACH, PTRACE_DETACH, PTRACE_CONT, GET_REGISTERS,
                                        PTRACE_GETREGSET};
    const unsigned count = COUNT_OF(requests);
    _Static_assert(BYTE_ORDER == LITTLE_ENDIAN, "an argument's low half has to come first");
    append_test(part, SYS_ptrace, 0, count + 3);
    append_load(part, offsetof(struct seccomp_data, args));
    for (unsigned i = 0; i < count; i++)
        append_test(part, requests[i], count - i, 0);
    append_step(part, BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM);
    append_step(part, BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
}

static bool is_in(const char *list, const char *name) {
    char word[64];
    return strstr(list, FORMAT(word, " %s ", name));
}

bool filter_lists(const char *name) {
    return is_in(allowed, name);
}

/* A call that is newer than this list gets ENOSYS, so that libc falls back. So does clone3. */
static Fate fate_in_a_job(const char *name) {
    if (!name || strcmp(name, "clone3") == 0)
        return FATE_UNKNOWN;
    return filter_lists(name) ? FATE_ALLOW : FATE_REFUSE;
}

static void extend(Ranges *ranges, unsigned number, Fate fate) {
    if (!ranges->count || ranges->items[ranges->count - 1].fate != fate)
        ranges->items[ranges->count++] = (Range){number, fate};
}

static void find_ranges(Ranges *keeper, Ranges *outer, Ranges *inner) {
    Fate inner_fate = FATE_ALLOW;
    for (unsigned number = 0; number <= CALLS_MAX; number++) {
        AUTO(free) char *name = NULL;
        if (number < OLD_CALLS_END || (number >= NEW_CALLS_START && number < CALLS_MAX))
            name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, (int)number);
        bool builds = name && is_in(for_building, name);
        Fate fate = fate_in_a_job(name);
        extend(outer, number, builds ? FATE_ALLOW : fate);
        builds |=
            number == SYS_bpf; /* For steering.c. Not for a template, which runs an image's code. */
        extend(keeper, number, builds ? FATE_ALLOW : fate);
        /* A refusal runs on through calls that the outer refuses alike, which saves ranges. */
        inner_fate = builds || fate == inner_fate ? fate : FATE_ALLOW;
        extend(inner, number, inner_fate);
    }
}

/* A binary search of two or more ranges, in count - 1 jumps. The returns start at `fates`. */
// NOLINTNEXTLINE(misc-no-recursion)
static void compile_search(FilterPart *part, const Range *ranges, size_t count, size_t fates) {
    size_t below = count / 2, above = count - below, to_fates = fates - part->length - 1;
    size_t if_below = below > 1 ? 0 : to_fates + ranges[0].fate;
    size_t if_above = above > 1 ? below - 1 : to_fates + ranges[below].fate;
    check(to_fates + FATES <= UINT8_MAX ? 0 : -E2BIG);
    append(part, (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, ranges[below].first,
                                              (uint8_t)if_above, (uint8_t)if_below));
    if (below > 1)
        compile_search(part, ranges, below, fates);
    if (above > 1)
        compile_search(part, ranges + below, above, fates);
}

/* libseccomp would test each allowed number; testing ranges takes a quarter of the instructions. */
static void compile_ranges(FilterPart *part, const Ranges *ranges) {
    static const uint32_t actions[FATES] = {[FATE_ALLOW] = SECCOMP_RET_ALLOW,
                                            [FATE_REFUSE] = SECCOMP_RET_ERRNO | EPERM,
                                            [FATE_UNKNOWN] = SECCOMP_RET_ERRNO | ENOSYS};
    compile_search(part, ranges->items, ranges->count, part->length + ranges->count - 1);
    for (size_t i = 0; i < FATES; i++)
        append_step(part, BPF_RET | BPF_K, actions[i]);
}

void filter_compile(Filter *filter) {
    Ranges keeper = {0}, outer = {0}, inner = {0};
    find_ranges(&keeper, &outer, &inner);
    *filter = (Filter){0};
    compile_screen(&filter->outer);
    append_load(&filter->outer, offsetof(struct seccomp_data, nr));
    compile_tracing(&filter->outer);
    filter->keeper = filter->outer;
    compile_ranges(&filter->keeper, &keeper);
    compile_ranges(&filter->outer, &outer);

    /* The keeper chooses the CPUs, and jobs would all pin themselves to the first. Feign success.
     */
    append_load(&filter->inner, offsetof(struct seccomp_data, nr));
    append_test(&filter->inner, SYS_sched_setaffinity, 0, 1);
    append_step(&filter->inner, BPF_RET | BPF_K, SECCOMP_RET_ERRNO);
    compile_ranges(&filter->inner, &inner);
}
