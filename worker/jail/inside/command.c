#include "worker/jail/inside/command.h"

#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "worker/jail/inside/confine.h"
#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

void command_take_streams(const JailMessage *request) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        must(dup2(request->fds[JAIL_SLOT_STDIN + fd], fd), "connect the standard streams");
    /* glibc sizes threads by the limit that it saw at the exec, and a warm job has none. */
    pthread_attr_t threads;
    pthread_attr_init(&threads);
    pthread_attr_setstacksize(&threads, confine_stack(request->start.limits.stack_bytes));
    pthread_setattr_default_np(&threads);
}

int command_exec(const JailPlan *plan) {
    kernel_unblock_signals();
    environ = plan->env; /* execvp looks there for PATH. */
    execvp(plan->argv[0], plan->argv);
    return errno;
}

/* Borrowing init's memory saves copying it, and nothing of the job runs before the exec. */
// NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)
Command command_spawn(const Filter *filter, const JailMessage *request, const JailPlan *plan,
                      int upstream) {
    static volatile int exec_errno;
    char **own_environment = environ;
    pid_t pid = vfork();
    if (pid == 0) {
        command_take_streams(request);
        confine_job(upstream, filter);
        /* The change of user has reset this flag, which belongs to the memory. */
        must(prctl(PR_SET_DUMPABLE, 0), "protect init");
        if (request->start.terminal)
            must(ioctl(STDIN_FILENO, TIOCSCTTY, 0), "take the terminal");
        exec_errno = command_exec(plan);
        _exit(EXIT_FAILURE);
    }
    environ = own_environment;
    return (Command){must(pid, "start the job's process"), -1, exec_errno};
}
// NOLINTEND(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)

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
    if (command->socket < 0 || jail_message_receive(command->socket, &last, MSG_DONTWAIT) < 0)
        last = jail_message(JAIL_MESSAGE_OUTCOME);
    if (last.type == JAIL_MESSAGE_FAILED)
        must_fail(last.failure.code, "%s", last.failure.text);
    int exec_errno = command->exec_errno ?: last.outcome.failure_errno;
    return (JailOutcome){.end = exec_errno ? JAIL_EXEC_FAILED : JAIL_EXITED,
                         .wait_status = status,
                         .failure_errno = exec_errno,
                         .wall_us = wall_us};
}
