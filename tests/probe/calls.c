/*
 * Steps that ask whether the seccomp filter refuses a system call.
 *
 * Making the call would not tell: without capabilities, the kernel says EPERM too. So a child
 * adds a filter of its own, which hands the call to a tracer. There is none, which gives ENOSYS.
 * The kernel ranks an errno above that, so any other answer is the jail's filter's. Either way the
 * call is never carried out.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/probe/probe.h"

#define CALL(name)                                                                                 \
    { #name, SYS_##name }
#define CLONE(flag)                                                                                \
    {                                                                                              \
        "clone-" #flag, SYS_clone, {                                                               \
            CLONE_##flag | SIGCHLD                                                                 \
        }                                                                                          \
    }
#define UNSHARE(flag)                                                                              \
    {                                                                                              \
        "unshare-" #flag, SYS_unshare, {                                                           \
            CLONE_##flag                                                                           \
        }                                                                                          \
    }

enum { X32_BIT = 0x40000000, I386_GETPID = 20 };

typedef struct Call {
    const char *name;
    long number;
    long arguments[3];
    int is_i386;
} Call;

/* clang-format off */
static const Call calls[] = {
    CALL(getpid), /* Allowed, which shows that the method can say so. */
    CALL(mount), CALL(umount2), CALL(pivot_root), CALL(chroot), CALL(fsopen), CALL(fsconfig),
    CALL(fsmount), CALL(fspick), CALL(move_mount), CALL(open_tree), CALL(mount_setattr),
    CALL(setns), CALL(bpf), CALL(perf_event_open), CALL(userfaultfd),
    {"ptrace-POKEDATA", SYS_ptrace, {PTRACE_POKEDATA}}, {"ptrace-PEEKDATA", SYS_ptrace, {PTRACE_PEEKDATA}},
    {"ptrace-SEIZE", SYS_ptrace, {PTRACE_SEIZE}}, {"ptrace-SETREGSET", SYS_ptrace, {PTRACE_SETREGSET}},
    CALL(ptrace), CALL(kcmp), CALL(process_vm_readv), CALL(process_vm_writev), CALL(pidfd_getfd),
    CALL(io_uring_setup), CALL(io_uring_enter), CALL(io_uring_register),
    CALL(add_key), CALL(request_key), CALL(keyctl),
    CALL(init_module), CALL(finit_module), CALL(delete_module), CALL(kexec_load), CALL(reboot),
    CALL(swapon), CALL(swapoff), CALL(acct), CALL(quotactl), CALL(syslog), CALL(settimeofday),
    CALL(clock_settime), CALL(sethostname), CALL(open_by_handle_at), CALL(fanotify_init),
    CLONE(NEWUSER), CLONE(NEWNS), CLONE(NEWPID), CLONE(NEWNET), CLONE(NEWIPC), CLONE(NEWUTS),
    CLONE(NEWCGROUP), UNSHARE(NEWUSER), UNSHARE(NEWNS), UNSHARE(NEWPID), UNSHARE(NEWNET),
    UNSHARE(NEWIPC), UNSHARE(NEWUTS), UNSHARE(NEWCGROUP), UNSHARE(NEWTIME),
    {"ioctl-TIOCSTI", SYS_ioctl, {0, TIOCSTI}},
    {"ioctl-TIOCLINUX", SYS_ioctl, {0, TIOCLINUX}},
    /* The kernel ignores an int's upper half, so a filter must too. */
    {"ioctl-TIOCSTI-wide", SYS_ioctl, {0, 1L << 32 | TIOCSTI}},
    {"socket-vsock-wide", SYS_socket, {1L << 32 | AF_VSOCK, SOCK_STREAM}},
#ifdef __x86_64__
    CALL(iopl), CALL(ioperm), CALL(modify_ldt),
    {"abi-x32", X32_BIT | SYS_getpid},
    {"abi-i386", I386_GETPID, .is_i386 = 1},
#endif
};
/* clang-format on */

static int make_call(const Call *call) {
#ifdef __x86_64__
    if (call->is_i386) {
        int result;
        __asm__ volatile("int $0x80" : "=a"(result) : "a"(call->number) : "r8", "r9", "r10", "r11");
        return result < 0 ? -result : 0;
    }
#endif
    const long *with = call->arguments;
    return syscall(call->number, with[0], with[1], with[2], 0L, 0L, 0L) < 0 ? errno : 0;
}

static int intercept(const Call *call) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), /* The call's number. */
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)call->number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(code), code}) < 0)
        abort();
    return make_call(call);
}

/* Writes "allowed", the name of the errno, or the name of the signal that ended the caller. */
static long judge(const Call *call, FILE *out) {
    pid_t pid = fork();
    if (pid == 0)
        _exit(intercept(call));
    int status;
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return -1;
    if (WIFSIGNALED(status))
        return fprintf(out, "SIG%s", sigabbrev_np(WTERMSIG(status)));
    int code = WEXITSTATUS(status);
    return fputs(code == ENOSYS || code == 0 ? "allowed" : strerrorname_np(code), out);
}

static long try_call(const char *name, FILE *out) {
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        if (strcmp(calls[i].name, name) == 0)
            return judge(&calls[i], out);
    errno = ENOENT;
    return -1;
}

static long try_family(const char *family, FILE *out) {
    return judge(&(Call){"", SYS_socket, {number_of(family), SOCK_DGRAM}}, out);
}

static long try_pair(const char *family, FILE *out) {
    return judge(&(Call){"", SYS_socketpair, {number_of(family), SOCK_DGRAM}}, out);
}

static long try_netlink(const char *protocol, FILE *out) {
    return judge(&(Call){"", SYS_socket, {AF_NETLINK, SOCK_RAW, number_of(protocol)}}, out);
}

/* Really makes the call, with arguments that none accepts. That shows whether it gets ENOSYS. */
static long try_number(const char *number, UNUSED FILE *out) {
    return syscall(number_of(number), -1L, -1L, -1L, -1L, -1L, -1L);
}

const Verb call_verbs[] = {
    {"number", try_number}, {"call", try_call},       {"family", try_family},
    {"pair", try_pair},     {"netlink", try_netlink}, {0},
};
