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

#include "worker/jail/inside/changes.h"
#include "worker/jail/inside/confine.h"
#include "worker/jail/inside/cpus.h"
#include "worker/jail/inside/inputs.h"
#include "worker/jail/inside/network.h"
#include "worker/jail/inside/own_root.h"
#include "worker/jail/inside/space.h"
#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

/* Files that tell of the host or of other jails, and that any user may read. */
static const char *const masked[] = {
    "/proc/cmdline", "/proc/config.gz",   "/proc/interrupts", "/proc/kallsyms",
    "/proc/kcore",   "/proc/key-users",   "/proc/keys",       "/proc/latency_stats",
    "/proc/modules", "/proc/sched_debug", "/proc/timer_list",
};

static void close_keepers_descriptors(const RuntimeState *state, const Root *root) {
    int keep[5 + CONTROLLERS] = {state->keeper, state->program, root->base, root->owners};
    if (state->template) {
        keep[4] = state->template->socket;
        memcpy(keep + 5, state->cgroup->doors, sizeof state->cgroup->doors);
    }
    must(kernel_close_others(keep, COUNT_OF(keep)), "close the keeper's descriptors");
}

static void become_init(int keeper, const Root *root) {
    must_receive(keeper, JAIL_MESSAGE_READY); /* Our ids have been mapped. */
    must(kernel_become(0), "become the jail's root");
    /* To change a process's limits, one's gid must equal all three of its gids. Now none does. */
    if (root->first_uid)
        must(setresgid(0, 0, 1), "protect init");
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

static void mount_terminals(const Root *root) {
    must(mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
               root->first_uid ? "ptmxmode=666,mode=600,max=32"
                               : "ptmxmode=666,mode=600,uid=1000,gid=1000,max=32"),
         "mount /dev/pts");
}

/*
 * All that can be done before the job is known. We start in new user, mount and PID namespaces.
 * Returns false if the disk is too small, which is the job's fault.
 */
static bool build(const RuntimeState *state, const Root *root) {
    cgroup_join(state->cgroup);
    close_keepers_descriptors(state, root);
    must(unshare(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP), "make namespaces");
    become_init(state->keeper, root);
    must(sethostname(JAIL_HOSTNAME, strlen(JAIL_HOSTNAME)), "name the jail");
    must(setdomainname("", 0), "name the jail");
    raise_loopback();
    /* While no /proc leads to our descriptors, since the image chooses these paths. */
    bool fits = !root->first_uid || own_root_prepare(root->owners, root->is_writable) == 0;
    mount_proc();
    mount_terminals(root);
    return fits;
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

/* The job's root has fewer than init, so that it cannot change init's priority. */
static void keep_capabilities(const RuntimeState *state, uint32_t more) {
    if (state->account)
        more |= CONFINE_ROOT_CAPABILITIES | 1 << CAP_DAC_READ_SEARCH;
    must(kernel_keep_capabilities(1 << CAP_KILL | more), "drop init's capabilities");
}

/* Fits the jail to its job. Returns a STARTED message with what the keeper is to be given. */
static JailMessage open_jail(const RuntimeDriver *driver, RuntimeState *state, int space) {
    AUTO(jail_message_close) JailMessage request = must_receive(state->keeper, JAIL_MESSAGE_OPEN);
    const JailOpening *opening = &request.opening;
    JailPlan plan = must_map_plan(&request);
    JailOwner owner = {JAIL_UID, JAIL_UID};
    if (state->account) {
        if (!account_find(opening->user, state->account))
            report(state->keeper, (JailOutcome){.end = JAIL_UNKNOWN_USER});
        owner = (JailOwner){state->account->uid, state->account->gid};
        must(fchownat(space, "scratch", owner.uid, owner.gid, 0), "hand over scratch");
        if (opening->starts_as_root)
            account_find("0", state->account);
    }
    int result = inputs_place(space, opening, &plan, owner, state->keeper);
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
    keep_capabilities(state, 1 << CAP_SETUID | 1 << CAP_SETGID);
    return started;
}

static void start(const RuntimeDriver *driver, RuntimeState *state, JailMessage *started) {
    AUTO(jail_message_close) JailMessage request = must_receive(state->keeper, JAIL_MESSAGE_START);
    if (request.start.terminal)
        started->fds[JAIL_SLOT_TERMINAL] = open_terminal(&request);
    if (request.start.terminal && state->account)
        must(fchown(request.fds[JAIL_SLOT_STDIN], state->account->uid, (gid_t)-1),
             "hand over the terminal");
    started->started_us = kernel_now_us();
    must_send(state->keeper, started);
    jail_message_close(started);
    driver->start(state, &request);
    keep_capabilities(state, 0);
}

void init_run(const RuntimeDriver *driver, RuntimeState state, const Root *root) {
    static Account account;
    state.account = root->first_uid ? &account : NULL;
    must_report_to(state.keeper);
    bool fits = build(&state, root);
    int space = space_create(root->is_writable);
    changes_watch(root->base);
    if (driver->prepare)
        driver->prepare(&state);
    JailMessage ready = jail_message(JAIL_MESSAGE_READY);
    ready.fds[JAIL_SLOT_OBJECT] = space;
    if (root->first_uid) /* The keeper could open it only with CAP_SYS_PTRACE. */
        ready.fds[JAIL_SLOT_NAMESPACES] =
            must(open("/proc/self/ns/user", O_RDONLY | O_CLOEXEC), "open the user namespace");
    must_send(state.keeper, &ready);
    fd_close(&ready.fds[JAIL_SLOT_NAMESPACES]);

    if (!fits) {
        must_receive(state.keeper, JAIL_MESSAGE_OPEN);
        report(state.keeper, (JailOutcome){.end = JAIL_FILES_FAILED, .failure_errno = ENOSPC});
    }
    JailMessage started = open_jail(driver, &state, space);
    start(driver, &state, &started);
    report(state.keeper, driver->wait(&state, started.started_us));
}
