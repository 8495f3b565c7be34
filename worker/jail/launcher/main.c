/* mayfly-jail VERSION STATE_DIR RUNSC WARM_MODULES CACHE_DIR FIRST_UID ALLOW_ROOT, with the worker
 * on descriptor 3. */
#include <fcntl.h>
#include <linux/securebits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "worker/jail/kernel.h"
#include "worker/jail/launcher/serve.h"
#include "worker/jail/must.h"
#include "worker/jail/runtime/runtimes.h"

enum { ARGUMENT_COUNT = 8, UID_LEAST = 65536 };

static void require_privilege(void) {
    static const cap_value_t needed[] = {CAP_SYS_ADMIN, CAP_SYS_CHROOT,   CAP_SETUID, CAP_SETGID,
                                         CAP_SETPCAP,   CAP_DAC_OVERRIDE, CAP_MKNOD,  CAP_KILL};
    if (geteuid() != 0)
        must_fail(EPERM, "making jails needs root: run this with sudo");
    cap_t held = cap_get_proc();
    for (size_t i = 0; i < COUNT_OF(needed); i++) {
        cap_flag_value_t value = CAP_CLEAR;
        if (cap_get_flag(held, needed[i], CAP_EFFECTIVE, &value) < 0 || value != CAP_SET)
            must_fail(EPERM,
                      "making jails needs the capability %s, which this root user lacks: "
                      "grant it to the container or the unit",
                      cap_to_name(needed[i]));
    }
    cap_free(held);
}

/*
 * The launcher stops when the worker hangs up, and for no signal that can be blocked. So a Ctrl-C,
 * or a service manager that signals every process, lets the worker drain.
 */
static void settle(void) {
    sigset_t all;
    sigfillset(&all);
    must(sigprocmask(SIG_SETMASK, &all, NULL), "block signals");
    /* Jobs would inherit an ignored signal. libc refuses to reset the two that it reserves. */
    const unsigned long default_action[4] = {0};
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, default_action, NULL, NSIG / CHAR_BIT);
    must(chdir("/"), "leave the working directory");
    umask(0);
    /* Without the capability for this, the hard limit that we were given caps jobs' stacks. */
    setrlimit(RLIMIT_STACK, &(struct rlimit){8 << 20, RLIM_INFINITY});
    /* A keeper changes its effective uid for a moment, and needs its capabilities meanwhile. */
    must(prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "set the securebits");
}

/*
 * Only a limit of exactly 1 stops a dump to a pipe, and no limit stops one to a socket. So dumps
 * also get none of the memory. Every process inherits that, and a job's /proc is read-only.
 */
static void forbid_cores(void) {
    if (kernel_write(AT_FDCWD, "/proc/self/coredump_filter", "0") < 0 && errno != ENOENT)
        must(-1, "keep jobs' memory out of core dumps");
    char pattern[2];
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){1, 1}) < 0 &&
        kernel_read(AT_FDCWD, "/proc/sys/kernel/core_pattern", pattern, sizeof pattern) > 0 &&
        pattern[0] == '|')
        must_fail(EPERM, "with a hard core limit of 0, this host would hand a crashed job's "
                         "secrets to its crash handler: set LimitCORE=1, or --ulimit core=1");
}

/* Every init is a copy of this process, and a job can read its command line. */
static const char *take_argument(char *argument) {
    const char *copy = strdup(argument);
    must(copy ? 0 : -1, "copy an argument");
    memset(argument, 0, strlen(argument));
    return copy;
}

static uid_t parse_first_uid(const char *text) {
    unsigned long uid = strtoul(text, NULL, 10);
    if (uid < UID_LEAST || uid > INT_MAX)
        must_fail(ERANGE, "--first-uid must be from %d to %d", UID_LEAST, INT_MAX);
    return (uid_t)uid;
}

static void find_runtimes(Launcher *launcher, const char *paths[JAIL_RUNTIMES]) {
    for (size_t i = 0; i < JAIL_RUNTIMES; i++) {
        const RuntimeDriver *driver = &runtime_drivers[i];
        launcher->programs[i] = runtime_find(driver, paths[i]);
        launcher->host.has_runtime[i] = !driver->program || launcher->programs[i] >= 0;
        launcher->host.has_terminal[i] = driver->has_terminal;
    }
}

int main(int argc, char **argv) {
    if (argc != ARGUMENT_COUNT) {
        fputs("mayfly-jail is started by mayfly-worker and mayfly --local, not by hand.\n", stderr);
        return 2;
    }
    must_report_to(JAIL_LAUNCHER_FD);
    if (strcmp(take_argument(argv[1]), MAYFLY_VERSION) != 0)
        must_fail(EPROTO, "mayfly-jail is from release " MAYFLY_VERSION ": install Mayfly again");
    require_privilege();
    settle();
    forbid_cores();

    static Launcher launcher;
    launcher.state_dir = take_argument(argv[2]);
    find_runtimes(&launcher, (const char *[JAIL_RUNTIMES]){[JAIL_GVISOR] = argv[3]});
    memset(argv[3], 0, strlen(argv[3]));
    launcher.warm_modules = take_argument(argv[4]);
    launcher.cache_dir = take_argument(argv[5]);
    launcher.first_uid = parse_first_uid(take_argument(argv[6]));
    launcher.allows_root = *take_argument(argv[7]) == '1';
    filter_compile(&launcher.filter);
    launcher.leases = cpu_leases_create();
    launcher.proc = must(open("/proc", O_PATH | O_CLOEXEC), "open /proc");
    launcher.own_mounts = must(open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC), "open /proc");
    hierarchy_open(&launcher.hierarchy, &launcher.host);
    hierarchy_sweep(&launcher.hierarchy);
    launcher_serve(&launcher, JAIL_LAUNCHER_FD);
    return 0;
}
