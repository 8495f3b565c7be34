#include "worker/jail/inside/init.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "worker/jail/inside/cpus.h"
#include "worker/jail/inside/inputs.h"
#include "worker/jail/inside/network.h"
#include "worker/jail/inside/space.h"
#include "worker/jail/kernel.h"
#include "worker/jail/launcher/root.h"
#include "worker/jail/must.h"

/* Files that tell of the host or of other jails, and that any user may read. */
static const char *const masked[] = {
    "/proc/cmdline", "/proc/config.gz",   "/proc/interrupts", "/proc/kallsyms",
    "/proc/kcore",   "/proc/key-users",   "/proc/keys",       "/proc/latency_stats",
    "/proc/modules", "/proc/sched_debug", "/proc/timer_list",
};

static void close_keepers_descriptors(const RuntimeState *state) {
    int keep[3 + CONTROLLERS] = {state->keeper, state->program};
    if (state->template) {
        keep[2] = state->template->socket;
        memcpy(keep + 3, state->cgroup->doors, sizeof state->cgroup->doors);
    }
    must(kernel_close_others(keep, COUNT_OF(keep)), "close the keeper's descriptors");
}

static void become_init(int keeper) {
    must_receive(keeper, JAIL_MESSAGE_READY); /* Our ids have been mapped. */
    must(kernel_become(0), "become the jail's root");
    must(prctl(PR_SET_DUMPABLE, 0), "protect init");
    /* A change of ids clears this signal, and it does not come if the keeper has died already. */
    must(prctl(PR_SET_PDEATHSIG, SIGKILL), "follow the keeper");
    if (poll(&(struct pollfd){keeper, POLLRDHUP}, 1, 0) != 0)
        _exit(EXIT_FAILURE);
}

static void raise_loopback(void) {
    AUTO(close) int fd = must(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket");
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    must(ioctl(fd, SIOCSIFFLAGS, &request), "bring up the jail's loopback");
    /* Through the root's /proc, which is writable and about to be covered. */
    must(kernel_write(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"),
         "open the low ports");
}

static void mount_proc(void) {
    must(mount("proc", "/proc", "proc", ROOT_PROC_FLAGS | MS_RDONLY, NULL), "mount /proc");
    for (size_t i = 0; i < COUNT_OF(masked); i++)
        if (mount("/dev/null", masked[i], NULL, MS_BIND, NULL) < 0 && errno != ENOENT)
            must(-1, "mask %s", masked[i]);
    cpus_show(1);
}

static void mount_terminals(void) {
    must(mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
               "ptmxmode=666,mode=600,uid=1000,gid=1000,max=32"),
         "mount /dev/pts");
}

/* All that can be done before the job is known. We start in new user, mount and PID namespaces. */
static void build(const RuntimeState *state) {
    cgroup_join(state->cgroup);
    close_keepers_descriptors(state);
    must(unshare(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP), "make namespaces");
    become_init(state->keeper);
    must(sethostname(JAIL_HOSTNAME, strlen(JAIL_HOSTNAME)), "name the jail");
    must(setdomainname("", 0), "name the jail");
    raise_loopback();
    mount_proc();
    mount_terminals();
}

/* Makes the terminal the job's standard streams, and returns its master. */
static int open_terminal(JailMessage *request) {
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    struct winsize size = {request->start.terminal_rows, request->start.terminal_columns};
    int master = must(open("/dev/ptmx", flags), "open a terminal");
    must(unlockpt(master), "unlock the terminal");
    must(ioctl(master, TIOCSWINSZ, &size), "size the terminal");
    for (int slot = JAIL_SLOT_STDIN; slot <= JAIL_SLOT_STDERR; slot++) {
        fd_close(&request->fds[slot]);
        request->fds[slot] = must(ioctl(master, TIOCGPTPEER, flags), "open the terminal");
    }
    return master;
}

static _Noreturn void report(int keeper, JailOutcome outcome) {
    JailMessage message = jail_message(JAIL_MESSAGE_OUTCOME);
    message.outcome = outcome;
    must_send(keeper, &message);
    for (;;)
        pause(); /* The keeper ends us once the outcome has left. */
}

static void keep_capabilities(uint32_t more) {
    must(kernel_keep_capabilities(1 << CAP_KILL | more), "drop init's capabilities");
}

/* Fits the jail to its job. Returns a STARTED message with what the keeper is to be given. */
static JailMessage open_jail(const RuntimeDriver *driver, RuntimeState *state, int space) {
    AUTO(jail_message_close) JailMessage request = must_receive(state->keeper, JAIL_MESSAGE_OPEN);
    const JailOpening *opening = &request.opening;
    JailPlan plan = must_map_plan(&request);
    int result = inputs_place(space, opening, &plan, state->keeper);
    if (result < 0)
        report(state->keeper, (JailOutcome){.end = JAIL_FILES_FAILED, .failure_errno = -result});
    jail_plan_unmap(&plan);
    space_attach(&request.fds[JAIL_SLOT_BUILD], JAIL_BUILD);
    space_attach(&request.fds[JAIL_SLOT_LAYER], JAIL_PACKAGES);
    if (opening->limits.cpus > 1)
        cpus_show(cpus_count());

    JailMessage started = jail_message(JAIL_MESSAGE_STARTED);
    if (opening->proxy_port)
        network_open(opening, state->keeper, &started);
    if (opening->keep_scratch)
        started.fds[JAIL_SLOT_OBJECT] = must(open("/proc/self/ns/mnt", O_RDONLY), "keep scratch");
    if (driver->open)
        driver->open(state, &request);
    keep_capabilities(1 << CAP_SETUID | 1 << CAP_SETGID);
    return started;
}

static void start(const RuntimeDriver *driver, RuntimeState *state, JailMessage *started) {
    AUTO(jail_message_close) JailMessage request = must_receive(state->keeper, JAIL_MESSAGE_START);
    if (request.start.terminal)
        started->fds[JAIL_SLOT_TERMINAL] = open_terminal(&request);
    started->started_us = kernel_now_us();
    must_send(state->keeper, started);
    jail_message_close(started);
    driver->start(state, &request);
    keep_capabilities(0);
}

void init_run(const RuntimeDriver *driver, RuntimeState state) {
    must_report_to(state.keeper);
    build(&state);
    int space = space_create();
    if (driver->prepare)
        driver->prepare(&state);
    JailMessage ready = jail_message(JAIL_MESSAGE_READY);
    ready.fds[JAIL_SLOT_OBJECT] = space;
    must_send(state.keeper, &ready);

    JailMessage started = open_jail(driver, &state, space);
    start(driver, &state, &started);
    report(state.keeper, driver->wait(&state, started.started_us));
}
