#include "worker/jail/inside/reaper.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "worker/jail/inside/changes.h"
#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

enum { STAT_PARENT = 4, STAT_RSS = 24 }; /* Fields of /proc/PID/stat. */

/* Returns whether the command was among the dead. */
static bool reap(pid_t command, int *status) {
    pid_t pid;
    do
        pid = must(waitpid(-1, status, WNOHANG | __WALL), "wait for the job");
    while (pid && pid != command);
    return pid;
}

/* As the kernel would. The command is an episode's server, and its children mind the calls. */
static void kill_largest(pid_t command) {
    DIR *all = opendir("/proc");
    long largest = 0, most_pages = 0;
    for (const struct dirent *entry; all && (entry = readdir(all));) {
        char path[32], text[512];
        long pid = strtol(entry->d_name, NULL, 10), numbers[STAT_RSS + 1] = {0};
        if (pid <= command ||
            kernel_read(AT_FDCWD, FORMAT(path, "/proc/%ld/stat", pid), text, sizeof text) <= 0)
            continue;
        char *next = strrchr(text, ')');
        next += strlen(") R");
        for (int field = STAT_PARENT; field <= STAT_RSS; field++)
            numbers[field] = strtol(next, &next, 10);
        if (numbers[STAT_PARENT] != command && numbers[STAT_RSS] > most_pages) {
            largest = pid;
            most_pages = numbers[STAT_RSS];
        }
    }
    if (all)
        closedir(all);
    if (largest)
        kill((pid_t)largest, SIGKILL);
}

static void hear_keeper(pid_t command, int upstream) {
    AUTO(jail_message_close) JailMessage request;
    if (jail_message_receive(upstream, &request, 0) < 0)
        _exit(EXIT_FAILURE);
    if (request.type == JAIL_MESSAGE_SAVE)
        changes_send(&request);
    else if (request.type == JAIL_MESSAGE_TRIM)
        kill_largest(command);
    else
        kill(-1, SIGURG); /* WARN. */
}

static int await_status(pid_t command, int upstream) {
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    must(sigprocmask(SIG_BLOCK, &child, NULL), "watch the job");
    AUTO(close) int children = must(signalfd(-1, &child, SFD_CLOEXEC), "watch the job");
    int status;
    for (struct signalfd_siginfo news; !reap(command, &status);) {
        struct pollfd events[] = {{children, POLLIN}, {upstream, POLLIN}};
        must(TEMP_FAILURE_RETRY(poll(events, COUNT_OF(events), -1)), "wait for the job");
        if (events[0].revents) {
            must(read(children, &news, sizeof news), "watch the job");
        } else {
            hear_keeper(command, upstream);
        }
    }
    return status;
}

void reaper_kill_all(void) {
    /* The kill walks every process of the host, so it is worth knowing that nobody is left. */
    if (waitpid(-1, NULL, __WALL | WNOHANG) >= 0)
        kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0) {
    }
}

JailOutcome reaper_wait(const JobProcess *command, int upstream, uint64_t started_us) {
    int status = await_status(command->pid, upstream);
    uint64_t wall_us = kernel_now_us() - started_us;
    reaper_kill_all();

    /* The socket is closed before any of the job's code runs, so what it holds can be believed. */
    JailMessage last;
    if (jail_message_receive(command->socket, &last, MSG_DONTWAIT) < 0)
        last = jail_message(JAIL_MESSAGE_OUTCOME);
    if (last.type == JAIL_MESSAGE_FAILED)
        must_fail(last.failure.code, "%s", last.failure.text);
    int exec_errno = command->exec_errno ?: last.outcome.failure_errno;
    return (JailOutcome){.end = exec_errno ? JAIL_EXEC_FAILED : JAIL_EXITED,
                         .wait_status = status,
                         .failure_errno = exec_errno,
                         .bad_workdir = command->bad_workdir,
                         .wall_us = wall_us};
}
