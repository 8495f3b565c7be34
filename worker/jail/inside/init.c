#include "worker/jail/inside/init.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "worker/jail/inside/command.h"
#include "worker/jail/inside/confine.h"
#include "worker/jail/inside/inputs.h"
#include "worker/jail/inside/space.h"
#include "worker/jail/kernel.h"
#include "worker/jail/launcher/root.h"
#include "worker/jail/must.h"
#include "worker/jail/runtime/gvisor.h"

typedef struct Init {
    const Launcher *launcher;
    bool has_guest; /* The job runs under gVisor. */
    int keeper;     /* A socket. */
    int space;
    Command command;
} Init;

/* Files that tell of the host or of other jails, and that any user may read. */
static const char *const masked[] = {
    "/proc/cmdline", "/proc/config.gz",   "/proc/interrupts", "/proc/kallsyms",
    "/proc/kcore",   "/proc/key-users",   "/proc/keys",       "/proc/latency_stats",
    "/proc/modules", "/proc/sched_debug", "/proc/timer_list",
};

static void close_keepers_descriptors(const Init *init, const Keeper *keeper) {
    int keep[2 + CONTROLLERS] = {init->keeper};
    if (init->has_guest)
        keep[1] = init->launcher->runsc;
    if (keeper->order.template) {
        keep[1] = keeper->order.template->socket;
        memcpy(keep + 2, keeper->cgroup.doors, sizeof keeper->cgroup.doors);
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
}

static void mount_proc(void) {
    must(mount("proc", "/proc", "proc", ROOT_PROC_FLAGS | MS_RDONLY, NULL), "mount /proc");
    for (size_t i = 0; i < COUNT_OF(masked); i++)
        if (mount("/dev/null", masked[i], NULL, MS_BIND, NULL) < 0 && errno != ENOENT)
            must(-1, "mask %s", masked[i]);
}

static void mount_terminals(void) {
    must(mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
               "ptmxmode=666,mode=600,uid=1000,gid=1000,max=32"),
         "mount /dev/pts");
}

/* All that can be done before the job is known. We start with new user, mount and PID namespaces.
 */
static void build(Init *init, const Keeper *keeper) {
    cgroup_join(&keeper->cgroup);
    close_keepers_descriptors(init, keeper);
    must(unshare(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP), "make namespaces");
    become_init(init->keeper);
    must(sethostname(JAIL_HOSTNAME, strlen(JAIL_HOSTNAME)), "name the jail");
    must(setdomainname("", 0), "name the jail");
    raise_loopback();
    mount_proc();
    mount_terminals();
    init->space = space_create();
    if (keeper->order.template &&
        template_fork(keeper->order.template, &keeper->cgroup, &init->command))
        return;
    if (!init->has_guest)
        confine_heirs();
}

static int listen_on_loopback(uint16_t port) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int fd = must(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket");
    must(bind(fd, (struct sockaddr *)&address, sizeof address), "bind the proxy's port");
    must(listen(fd, SOMAXCONN), "listen for the proxy");
    return fd;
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

static _Noreturn void report(const Init *init, JailOutcome outcome) {
    JailMessage message = jail_message(JAIL_MESSAGE_OUTCOME);
    message.outcome = outcome;
    must_send(init->keeper, &message);
    for (;;)
        pause(); /* The keeper ends us once the outcome has left. */
}

/* The keeper has to know this even if it never hears from us again. */
static void relay_warmth(const Init *init) {
    JailMessage note;
    if (jail_message_receive(init->command.socket, &note, MSG_PEEK) == 0 &&
        note.type == JAIL_MESSAGE_WARM) {
        must_receive(init->command.socket, JAIL_MESSAGE_WARM);
        must_send(init->keeper, &note);
    }
}

static void keep_capabilities(uint32_t beside_kill) {
    must(kernel_keep_capabilities(1 << CAP_KILL | beside_kill), "drop init's capabilities");
}

static void release(Init *init, const JailMessage *request, const JailPlan *plan) {
    bool is_waiting = init->command.socket >= 0;
    if (!is_waiting) {
        keep_capabilities(1 << CAP_SETUID | 1 << CAP_SETGID);
        init->command = command_spawn(&init->launcher->filter, request, plan, init->keeper);
    }
    keep_capabilities(0);
    if (is_waiting)
        must_send(init->command.socket, request);
}

/* Fits the jail to its job and lets the command go. Returns the time at which it did. */
static uint64_t start(Init *init) {
    AUTO(jail_message_close) JailMessage request = must_receive(init->keeper, JAIL_MESSAGE_START);
    AUTO(jail_message_close) JailMessage started = jail_message(JAIL_MESSAGE_STARTED);
    JailPlan plan = must_map_plan(&request);
    int result = inputs_place(init->space, &request.start, &plan, init->keeper);
    if (result < 0)
        report(init, (JailOutcome){.end = JAIL_FILES_FAILED, .failure_errno = -result});
    space_attach(&request.fds[JAIL_SLOT_BUILD], JAIL_BUILD);
    space_attach(&request.fds[JAIL_SLOT_LAYER], JAIL_PACKAGES);
    if (request.start.proxy_port)
        started.fds[JAIL_SLOT_LISTENER] = listen_on_loopback(request.start.proxy_port);
    if (request.start.terminal)
        started.fds[JAIL_SLOT_TERMINAL] = open_terminal(&request);
    if (request.start.keep_scratch)
        started.fds[JAIL_SLOT_OBJECT] = must(open("/proc/self/ns/mnt", O_RDONLY), "keep scratch");
    if (init->has_guest)
        init->command = gvisor_boot(init->launcher, &request);

    started.started_us = kernel_now_us();
    must_send(init->keeper, &started);
    release(init, &request, &plan);
    jail_plan_unmap(&plan);
    return started.started_us;
}

void init_run(const Keeper *keeper, int socket) {
    Init init = {keeper->launcher, keeper->order.runtime == JAIL_GVISOR, socket,
                 .command.socket = -1};
    must_report_to(socket);
    build(&init, keeper);
    JailMessage ready = jail_message(JAIL_MESSAGE_READY);
    ready.fds[JAIL_SLOT_OBJECT] = init.space;
    must_send(socket, &ready);
    uint64_t started_us = start(&init);
    if (keeper->order.template && init.command.socket >= 0)
        relay_warmth(&init);
    report(&init, (init.has_guest ? gvisor_wait : command_wait)(&init.command, started_us));
}
