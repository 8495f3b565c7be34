#include "worker/jail/inside/questions.h"

#include <fcntl.h>
#include <linux/kcmp.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "worker/jail/inside/cpus.h"
#include "worker/jail/inside/locks.h"
#include "worker/jail/must.h"

#ifndef SECCOMP_IOCTL_NOTIF_SET_FLAGS /* Linux 6.6 */
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP 1UL
#endif

#define GO_AHEAD LONG_MAX /* An answer: the kernel is to carry out the call. */

static int listener = -1;
static JailLimits job_limits = {.cpus = 1};
static LockCount locks;

void questions_listen(int fd) {
    fd_close(&listener);
    listener = fd;
    /* Where the kernel can, asker and init then take turns on one CPU, which is much faster. */
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
}

void questions_limit(const JailLimits *limits) {
    job_limits = *limits;
}

/* A real mask would tie the job to these CPUs, and leave it waiting there while others are idle. */
static long tell_affinity(pid_t asker, pid_t about, unsigned room, uintptr_t address) {
    unsigned count = cpus_count(job_limits.cpus);
    size_t size = CPU_ALLOC_SIZE(count);
    if (room < size || room % sizeof(long))
        return -EINVAL;
    if (about < 0 || (about > 0 && kill(about, 0) < 0))
        return -ESRCH;
    cpu_set_t mask;
    CPU_ZERO(&mask);
    for (unsigned cpu = 0; cpu < count; cpu++)
        CPU_SET(cpu, &mask);
    struct iovec from = {&mask, size},
                 to = {(void *)address, size}; // NOLINT(performance-no-int-to-ptr)
    /* If the asker's memory is closed to us, the host's count is better than none. */
    return process_vm_writev(asker, &from, 1, &to, 1, 0) == (ssize_t)size ? (long)size : GO_AHEAD;
}

/* Only registers are judged. The job could change its memory between the answer and the call. */
static long answer(const struct seccomp_notif *question) {
    const __u64 *arguments = question->data.args;
    pid_t asker = (pid_t)question->pid;
    switch (question->data.nr) {
    case SYS_sched_getaffinity:
        return tell_affinity(asker, (pid_t)arguments[0], (unsigned)arguments[1], arguments[2]);
    case SYS_fcntl: {
        bool is_ofd = (int)arguments[1] == F_OFD_SETLK || (int)arguments[1] == F_OFD_SETLKW;
        return locks_admit(&locks, is_ofd, job_limits.memory_bytes) ? GO_AHEAD : -ENOLCK;
    }
    case SYS_clone:
        locks.may_hide = true;
        return GO_AHEAD;
    case SYS_ptrace: /* A thread that shares the asker's memory has nothing more to give away. */
        return syscall(SYS_kcmp, asker, (pid_t)arguments[1], KCMP_VM, 0, 0) == 0 ? GO_AHEAD
                                                                                 : -EPERM;
    default:
        return -ENOSYS;
    }
}

/* Either step fails if a signal has called the asker away. */
static void answer_one(void) {
    struct seccomp_notif question = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &question) < 0) {
        must(errno == ENOENT || errno == EINTR ? 0 : -1, "hear the job's filter");
        return;
    }
    long result = answer(&question);
    struct seccomp_notif_resp response = {.id = question.id};
    if (result == GO_AHEAD)
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else if (result < 0)
        response.error = (int)result;
    else
        response.val = result;
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

int questions_answer_until(int fd, int other_fd, int timeout_ms) {
    struct pollfd events[] = {{fd, POLLIN}, {other_fd, POLLIN}, {listener, POLLIN}};
    while (
        must(TEMP_FAILURE_RETRY(poll(events, COUNT_OF(events), timeout_ms)), "wait for the job")) {
        if (events[0].revents || events[1].revents)
            return events[0].revents ? fd : other_fd;
        if (events[2].revents & POLLIN)
            answer_one();
        else if (events[2].revents & POLLHUP)
            events[2].fd = -1; /* Nobody is left to ask. */
    }
    return -1;
}
