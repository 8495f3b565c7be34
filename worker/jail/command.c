#include "worker/jail/command.h"

#include <linux/securebits.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"
#include "worker/jail/plan.h"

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
    {RLIMIT_CORE, 0, 0},
    {RLIMIT_NICE, 0, 0},
    {RLIMIT_RTPRIO, 0, 0},
    {RLIMIT_NOFILE, 4096, 16384},
    {RLIMIT_MEMLOCK, 8 << 20, 8 << 20},
    {RLIMIT_SIGPENDING, 4096, 4096},
    {RLIMIT_STACK, 8 << 20, RLIM_INFINITY},
    {RLIMIT_AS, RLIM_INFINITY, RLIM_INFINITY},
    {RLIMIT_CPU, RLIM_INFINITY, RLIM_INFINITY},
    {RLIMIT_DATA, RLIM_INFINITY, RLIM_INFINITY},
    {RLIMIT_FSIZE, RLIM_INFINITY, RLIM_INFINITY},
};

static void set_limits(void) {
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
    must(prctl(PR_SET_SECUREBITS, LOCKED_SECUREBITS), "lock the securebits");
    must(kernel_become(JAIL_UID), "become the job's user");
    must(kernel_keep_capability(-1), "drop the capabilities");
}

/* No parent-death signal is needed: the PID namespace ends with init. */
static void confine(int socket, const struct sock_fprog *filter) {
    must(kernel_close_others(&socket, 1), "close init's descriptors");
    must(setsid(), "start a session");
    must(chdir(JAIL_SCRATCH), "enter " JAIL_SCRATCH);
    umask(022);
    set_limits();
    drop_privileges();
    filter_load(filter);
}

static void take_streams(const JailMessage *request) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        must(dup2(request->fds[JAIL_SLOT_STDIN + fd], fd), "connect the standard streams");
    if (request->start.terminal)
        must(ioctl(STDIN_FILENO, TIOCSCTTY, 0), "take the terminal");
}

void command_run(int socket, const struct sock_fprog *filter) {
    must_report_to(socket);
    confine(socket, filter);
    JailMessage message = jail_message(JAIL_MESSAGE_READY);
    must_send(socket, &message);

    message = must_receive(socket, JAIL_MESSAGE_START);
    JailPlan plan;
    if (jail_plan_map(&plan, message.fds[JAIL_SLOT_PLAN]) < 0)
        must_fail(EBADMSG, "cannot read the job's command");
    take_streams(&message);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    environ = plan.env; /* execvp looks there for PATH. */
    execvp(plan.argv[0], plan.argv);

    int code = errno;
    message = jail_message(JAIL_MESSAGE_OUTCOME);
    message.outcome = (JailOutcome){.end = JAIL_EXEC_FAILED, .failure_errno = code};
    must_send(socket, &message);
    _exit(EXIT_FAILURE);
}
