#include "worker/jail/command.h"

#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

#define LOCKED_SECUREBITS                                                                          \
    (SECBIT_NOROOT | SECBIT_NOROOT_LOCKED | SECBIT_NO_SETUID_FIXUP_LOCKED |                        \
     SECBIT_KEEP_CAPS_LOCKED | SECBIT_NO_CAP_AMBIENT_RAISE | SECBIT_NO_CAP_AMBIENT_RAISE_LOCKED)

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
    {RLIMIT_STACK, 8 << 20, RLIM_INFINITY},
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

void command_set_limits(void) {
    for (const struct Limit *limit = limits; limit < limits + COUNT_OF(limits); limit++) {
        struct rlimit value;
        must(getrlimit(limit->resource, &value), "read a resource limit");
        value.rlim_max = MIN(value.rlim_max, limit->hard);
        value.rlim_cur = MIN(value.rlim_max, limit->soft);
        must(setrlimit(limit->resource, &value), "set a resource limit");
    }
}

static void drop_privileges(void) {
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; capability++) {
    }
    must(errno == EINVAL ? 0 : -1, "empty the bounding set");
#ifndef IN_GVISOR /* It has no securebits. */
    must(prctl(PR_SET_SECUREBITS, LOCKED_SECUREBITS), "lock the securebits");
#endif
    must(kernel_become(JAIL_UID), "become the job's user");
    must(kernel_keep_capability(-1), "drop the capabilities");
}

/* No parent-death signal is needed: the PID namespace ends with init. */
void command_confine(int socket, const struct sock_fprog *filter) {
    must_report_to(socket);
    must(kernel_close_others(&socket, 1), "close inherited descriptors");
    must(setsid(), "start a session");
    must(chdir(JAIL_SCRATCH), "enter " JAIL_SCRATCH);
    umask(022);
    command_set_limits();
    drop_privileges();
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter), "load the system-call filter");
}

JailPlan command_await_job(int socket) {
    JailMessage ready = jail_message(JAIL_MESSAGE_READY);
    ready.pid = getpid();
    must_send(socket, &ready);

    AUTO(jail_message_close) JailMessage request = must_receive(socket, JAIL_MESSAGE_START);
    JailPlan plan;
    if (jail_plan_map(&plan, request.fds[JAIL_SLOT_PLAN]) < 0)
        must_fail(EBADMSG, "cannot read the job's command");
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        must(dup2(request.fds[JAIL_SLOT_STDIN + fd], fd), "connect the standard streams");
    if (request.start.terminal)
        must(ioctl(STDIN_FILENO, TIOCSCTTY, 0), "take the terminal");
    return plan;
}

void command_exec(int socket, const JailPlan *plan) {
    kernel_unblock_signals();
    environ = plan->env; /* execvp looks there for PATH. */
    execvp(plan->argv[0], plan->argv);

    int code = errno;
    JailMessage failure = jail_message(JAIL_MESSAGE_OUTCOME);
    failure.outcome.end = JAIL_EXEC_FAILED;
    failure.outcome.failure_errno = code;
    must_send(socket, &failure);
    _exit(EXIT_FAILURE);
}

Command command_fork(const struct sock_fprog *filter) {
    int sockets[2];
    must_pair(sockets);
    pid_t pid = must(fork(), "start the job's process");
    if (pid == 0) {
        command_confine(sockets[1], filter);
        JailPlan plan = command_await_job(sockets[1]);
        command_exec(sockets[1], &plan);
    }
    close(sockets[1]);
    must_receive(sockets[0], JAIL_MESSAGE_READY);
    return (Command){pid, sockets[0]};
}

void command_kill_all(void) {
    /* The kill walks every process of the host, so it is worth knowing that nobody is left. */
    if (waitpid(-1, NULL, __WALL | WNOHANG) >= 0)
        kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0) {
    }
}

JailOutcome command_wait(const Command *command, uint64_t started_us) {
    int status = 0;
    while (must(waitpid(-1, &status, __WALL), "wait for the job") != command->pid) {
    }
    uint64_t wall_us = kernel_now_us() - started_us;
    command_kill_all();

    /* The socket is closed before any of the job's code runs, so what it holds can be believed. */
    JailMessage last;
    if (jail_message_receive(command->socket, &last, MSG_DONTWAIT) < 0)
        last = jail_message(JAIL_MESSAGE_OUTCOME);
    if (last.type == JAIL_MESSAGE_FAILED)
        must_fail(last.failure.code, "%s", last.failure.text);
    last.outcome.wait_status = status;
    last.outcome.wall_us = wall_us;
    return last.outcome;
}
