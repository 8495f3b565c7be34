#include "worker/jail/inside/command.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "worker/jail/inside/confine.h"
#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

void command_take_streams(const JailMessage *request) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        must(dup2(request->fds[JAIL_SLOT_STDIN + fd], fd), "connect the standard streams");
    /* glibc sizes threads by the limit that it saw at the exec, and a warm job has none. */
    pthread_attr_t threads;
    pthread_attr_init(&threads);
    pthread_attr_setstacksize(&threads, confine_stack(request->start.stack_bytes));
    pthread_setattr_default_np(&threads);
}

int command_exec(const JailPlan *plan) {
    kernel_unblock_signals();
    environ = plan->env; /* execvp looks there for PATH. */
    execvp(plan->argv[0] ?: "", plan->argv);
    return errno;
}

/* Makes what is missing of the path, where the job itself could. */
static int enter(const char *workdir) {
    char path[JAIL_WORKDIR_SIZE];
    for (const char *end = workdir; *end;) {
        end = strchrnul(end + 1, '/');
        mkdir(FORMAT(path, "%.*s", (int)(end - workdir), workdir), 0755);
    }
    return chdir(workdir);
}

/* Borrowing init's memory saves copying it, and nothing of the job runs before the exec. */
// NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)
JobProcess command_spawn(const Filter *filter, const Account *account, const JailMessage *request,
                         const JailPlan *plan, int upstream) {
    static volatile int exec_errno;
    static volatile bool bad_workdir;
    char **own_environment = environ;
    int sockets[2];
    must_pair(sockets);
    pid_t pid = vfork();
    if (pid == 0) {
        must_report_to(sockets[1]);
        command_take_streams(request);
        confine_job(sockets[1], filter, account);
        /* The change of user has reset this flag, which belongs to the memory. */
        must(prctl(PR_SET_DUMPABLE, 0), "protect init");
        if (request->start.terminal)
            must(ioctl(STDIN_FILENO, TIOCSCTTY, 0), "take the terminal");
        bad_workdir = request->start.workdir[0] && enter(request->start.workdir) < 0;
        exec_errno = bad_workdir ? errno : command_exec(plan);
        _exit(EXIT_FAILURE);
    }
    environ = own_environment;
    must_report_to(upstream);
    must(pid, "start the job's process");
    close(sockets[1]);
    return (JobProcess){pid, sockets[0], exec_errno, bad_workdir};
}
// NOLINTEND(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)
