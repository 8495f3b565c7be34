/*
 * The library that a warm template loads (see sitecustomize.py). It forks the interpreter into each
 * jail that asks, and confines the copy with the very code that confines a cold job.
 */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "worker/jail/inside/command.h"
#include "worker/jail/inside/confine.h"
#include "worker/jail/runtime/kit/ending.h"
#include "worker/jail/runtime/kit/filter_file.h"

#define EXPORTED __attribute__((visibility("default")))

/* Returns only in a child, which is confined in a jail of its own. */
EXPORTED void warm_serve(void);
/*
 * Waits for the job, and takes its variables. Returns where the strings of its argv start, where
 * those of its env do, and where they end. Runs it cold if its streams or script are unusual.
 */
EXPORTED const char **warm_await_job(void);
/* The two ways on from there. */
EXPORTED void warm_accept(void);
EXPORTED _Noreturn void warm_decline(void);

static int init_socket = -1;
static JailPlan plan;

static bool enter(const int *namespaces) {
    for (size_t i = 0; i < JAIL_NAMESPACES; i++)
        if (setns(namespaces[i], 0) < 0)
            return false;
    return true;
}

/*
 * Only the children of a process enter its new PID namespace, and only an orphan from within is
 * adopted by the jail's init. Hence two go-betweens, which borrow our memory instead of copying it.
 * Returns true in the job's process.
 */
// NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)
static bool fork_into(const int *namespaces) {
    pid_t outer = vfork();
    if (outer != 0) {
        if (outer > 0)
            waitpid(outer, NULL, 0);
        return false;
    }
    pid_t inner = enter(namespaces) ? vfork() : -1;
    if (inner == 0 && fork() == 0)
        return true;
    if (inner > 0)
        waitpid(inner, NULL, 0);
    _exit(EXIT_SUCCESS);
}
// NOLINTEND(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)

/* Until the go-between has ended, init could not wait for us, and the job would have company. */
static void await_adoption(void) {
    pid_t parent = getppid();
    AUTO(close) int ended = parent == 1 ? -1 : (int)syscall(SYS_pidfd_open, parent, 0);
    if (ended >= 0)
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){ended, POLLIN}, 1, -1));
    if (getppid() != 1)
        must_fail(ECHILD, "the jail's init has not adopted the warm interpreter");
}

static void confine(const JailMessage *request, const Filter *filter) {
    init_socket = request->fds[JAIL_SLOT_OBJECT];
    must_report_to(init_socket);
    for (size_t i = 0; i < JAIL_DOORS && request->fds[JAIL_SLOT_DOORS + i] >= 0; i++)
        must(write(request->fds[JAIL_SLOT_DOORS + i], "0", 1), "join the jail's cgroup");
    await_adoption();
    confine_heirs(false);
    confine_job(init_socket, filter, NULL);
    /* As an exec would have it. Otherwise /proc/self would not be the job's own. */
    must(prctl(PR_SET_DUMPABLE, 1), "become an ordinary process");
}

void warm_serve(void) {
    const Filter *filter = filter_file_read();
    for (;;) {
        JailMessage request = must_receive(JAIL_LAUNCHER_FD, JAIL_MESSAGE_FORK);
        if (fork_into(&request.fds[JAIL_SLOT_NAMESPACES])) {
            confine(&request, filter);
            return;
        }
        jail_message_close(&request);
    }
}

static bool is_of_type(int fd, mode_t type) {
    struct stat status;
    return fstat(fd, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

/* Python would run a folder or a zip archive by the __main__.py in it. */
static bool is_plain_script(const char *path) {
    static const char zip_end[] = {'P', 'K', 5, 6};
    AUTO(close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    size_t size = (size_t)status.st_size;
    void *text = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (text == MAP_FAILED)
        return size == 0;
    bool is_zip = memmem(text, size, zip_end, sizeof zip_end);
    ending_read_script(text, size);
    munmap(text, size);
    return !is_zip;
}

const char **warm_await_job(void) {
    JailMessage message = jail_message(JAIL_MESSAGE_READY);
    message.pid = getpid();
    must_send(init_socket, &message);

    message = must_receive(init_socket, JAIL_MESSAGE_START);
    plan = must_map_plan(&message);
    command_take_streams(&message);
    jail_message_close(&message);
    if (!is_of_type(STDIN_FILENO, S_IFREG) || !is_of_type(STDOUT_FILENO, S_IFIFO) ||
        !is_of_type(STDERR_FILENO, S_IFIFO) || !plan.argv[1] || !is_plain_script(plan.argv[1]))
        warm_decline();
    static const char *bounds[3];
    bounds[0] = plan.argv[0];
    bounds[1] = plan.env[0] ?: plan.next;
    bounds[2] = plan.next;
    must(clearenv(), "set the job's variables");
    for (char **variable = plan.env; *variable; variable++)
        must(putenv(strdup(*variable)), "set the job's variables");
    return bounds;
}

void warm_accept(void) {
    JailMessage note = jail_message(JAIL_MESSAGE_WARM);
    must_send(init_socket, &note);
    close(init_socket);
    jail_plan_unmap(&plan);
}

void warm_decline(void) {
    JailMessage failure = jail_message(JAIL_MESSAGE_OUTCOME);
    failure.outcome.failure_errno = command_exec(&plan);
    must_send(init_socket, &failure);
    _exit(EXIT_FAILURE);
}
