#include "worker/jail/filter.h"

#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/socket.h>

#include "worker/jail/must.h"

#define NAMESPACE_FLAGS                                                                            \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |     \
     CLONE_NEWCGROUP)
/* The kernel reads these arguments as 32 bits, so the upper half must not hide a match. */
#define INT_IS(index, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, UINT32_MAX, (value))

/* By name, since each architecture has only some of them. */
static const char allowed[] =
    /* Files */
    "access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat "
    "faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl "
    "fdatasync flock fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 lchown "
    "link linkat lseek lstat mkdir mkdirat mknod mknodat newfstatat open openat openat2 pipe pipe2 "
    "pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv "
    "rename renameat renameat2 rmdir sendfile splice stat statfs statx symlink symlinkat "
    "sync_file_range tee truncate umask unlink unlinkat utime utimensat utimes write writev "
    "fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr "
    "lremovexattr lsetxattr removexattr setxattr "
    /* Waiting for events */
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 "
    "inotify_add_watch inotify_init inotify_init1 inotify_rm_watch poll ppoll pselect6 select "
    /* Memory */
    "brk get_mempolicy madvise map_shadow_stack membarrier memfd_create mincore mlock mlock2 "
    "mlockall mmap mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free "
    "pkey_mprotect "
    /* Processes and threads */
    "arch_prctl execve execveat exit exit_group fork futex futex_requeue futex_wait futex_waitv "
    "futex_wake get_robust_list getcpu getpgid getpgrp getpid getppid getpriority getrlimit "
    "getrusage getsid gettid ioprio_get ioprio_set pidfd_open prctl prlimit64 restart_syscall "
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
    "clone ioctl socket socketpair";

/* Everything else gets ENOSYS, so that libc falls back from clone3 and from calls newer than us. */
static const char forbidden[] =
    "acct add_key adjtimex bpf chroot clock_adjtime clock_settime delete_module fanotify_init "
    "finit_module fsconfig fsmount fsopen fspick init_module io_uring_enter io_uring_register "
    "io_uring_setup ioperm iopl kcmp kexec_file_load kexec_load keyctl mbind modify_ldt mount "
    "mount_setattr move_mount move_pages name_to_handle_at open_by_handle_at open_tree "
    "perf_event_open pidfd_getfd pivot_root process_madvise process_vm_readv process_vm_writev "
    "ptrace quotactl reboot request_key set_mempolicy setdomainname sethostname setns "
    "settimeofday swapoff swapon syslog umount2 unshare userfaultfd vhangup vmsplice";

static void check(int result) {
    errno = -result;
    must(result, "compile the system-call filter");
}

static void add_names(scmp_filter_ctx filter, uint32_t action, const char *names) {
    while (*names) {
        char name[32];
        size_t length = strcspn(names, " ");
        int number = seccomp_syscall_resolve_name(FORMAT(name, "%.*s", (int)length, names));
        if (number >= 0)
            check(seccomp_rule_add(filter, action, number, 0));
        names += length + (names[length] == ' ');
    }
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
}

static void screen_arguments(scmp_filter_ctx filter) {
    for (unsigned flag = 1; flag <= NAMESPACE_FLAGS; flag <<= 1)
        if (flag & NAMESPACE_FLAGS)
            REFUSE(filter, EPERM, clone, SCMP_A0(SCMP_CMP_MASKED_EQ, flag, flag));
    REFUSE(filter, EPERM, ioctl, INT_IS(1, TIOCSTI));
    REFUSE(filter, EPERM, ioctl, INT_IS(1, TIOCLINUX));
    REFUSE(filter, EPERM, ioctl, INT_IS(1, TIOCSETD)); /* Line disciplines are modules too. */
    screen_sockets(filter);
}

static void list_calls(scmp_filter_ctx filter) {
    check(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2)); /* A tree loads much faster. */
    add_names(filter, SCMP_ACT_ALLOW, allowed);
    add_names(filter, SCMP_ACT_ERRNO(EPERM), forbidden);
    /* Sanitizers and debuggers ask for the persona, and turn off address randomisation. */
    static const unsigned personas[] = {PER_LINUX, ADDR_NO_RANDOMIZE, UINT32_MAX};
    for (size_t i = 0; i < COUNT_OF(personas); i++)
        check(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(personality), 1,
                               INT_IS(0, personas[i])));
}

static void append(struct sock_fprog *program, uint32_t otherwise, void (*add)(scmp_filter_ctx)) {
    scmp_filter_ctx filter = seccomp_init(otherwise);
    check(filter ? 0 : -ENOMEM);
    check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS));
    add(filter);
    AUTO(close) int fd = must(memfd_create("filter", MFD_CLOEXEC), "make a memfd");
    check(seccomp_export_bpf(filter, fd));
    seccomp_release(filter);
    size_t room = (BPF_MAXINSNS - program->len) * sizeof *program->filter;
    int size = must(pread(fd, program->filter + program->len, room, 0), "read the filter");
    program->len += (unsigned short)((size_t)size / sizeof *program->filter);
}

/*
 * libseccomp cannot say "allowed, except with these arguments" in one allowlist. So the exceptions
 * are a program of their own, and where that would allow a call it jumps on to the allowlist.
 */
struct sock_fprog filter_compile(void) {
    static struct sock_filter instructions[BPF_MAXINSNS];
    struct sock_fprog program = {.filter = instructions};
    append(&program, SCMP_ACT_ALLOW, screen_arguments);
    for (unsigned i = 0; i < program.len; i++)
        if (instructions[i].code == (BPF_RET | BPF_K) && instructions[i].k == SECCOMP_RET_ALLOW)
            instructions[i] = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, program.len - i - 1);
    append(&program, SCMP_ACT_ERRNO(ENOSYS), list_calls);
    return program;
}
