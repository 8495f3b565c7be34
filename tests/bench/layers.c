/*
 * usage: bench_layers FOLDER < COMMANDS
 * What the kernel alone charges for a jail. One at a time, each command gets the seven namespaces,
 * a loopback, a limited cgroup, /proc, a tmpfs and an init, and nothing else: no filter, no change
 * of user and no result. It is not a sandbox. FOLDER is shown as /workspace.
 */
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "tests/bench/words.h"
#include "worker/jail/cgroup/cgroup.h"
#include "worker/jail/kernel.h"
#include "worker/jail/launcher/root.h"
#include "worker/jail/must.h"

#define NAMESPACES                                                                                 \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)

static void await_success(void) {
    int status = 0;
    if (wait(&status) < 0 || status != 0)
        _exit(EXIT_FAILURE);
}

// NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)
static _Noreturn void be_init(const Cgroup *cgroup, const Words *words, int null) {
    cgroup_join(cgroup);
    must(unshare(CLONE_NEWCGROUP), "make a namespace");
    must(mount("proc", "/proc", "proc", ROOT_PROC_FLAGS, NULL), "mount /proc");
    must(kernel_write(AT_FDCWD, "/proc/self/setgroups", "deny"), "map the groups");
    must(kernel_write(AT_FDCWD, "/proc/self/uid_map", "0 0 1"), "map the user");
    must(kernel_write(AT_FDCWD, "/proc/self/gid_map", "0 0 1"), "map the group");
    must(mount("scratch", JAIL_SCRATCH, "tmpfs", 0, NULL), "mount scratch");
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    must(ioctl(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCSIFFLAGS, &request), "raise lo");
    if (vfork() == 0)
        words_exec(words, null);
    await_success();
    _exit(EXIT_SUCCESS);
}
// NOLINTEND(clang-analyzer-security.insecureAPI.vfork, clang-analyzer-unix.Vfork)

static void run(const Hierarchy *hierarchy, Words words, int null) {
    Cgroup cgroup;
    cgroup_create(&cgroup, hierarchy, (uid_t)getpid());
    if (must(kernel_clone(NAMESPACES, NULL, cgroup_clone_target(&cgroup)), "clone") == 0)
        be_init(&cgroup, &words, null);
    await_success();
    cgroup_remove(&cgroup);
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    Hierarchy hierarchy;
    hierarchy_open(&hierarchy, &(JailHost){0});
    int null = must(open("/dev/null", O_RDWR | O_CLOEXEC), "open /dev/null");
    int folder = kernel_mount_copy(open(argv[1], O_PATH | O_CLOEXEC), KERNEL_READ_ONLY);
    must(setns(root_build(&(Launcher){0}, "", NULL, -1).mounts, CLONE_NEWNS),
         "enter the host image");
    must(kernel_mount_attach(folder, AT_FDCWD, JAIL_WORKSPACE), "show the folder");
    for (char line[WORDS_LINE_SIZE]; fgets(line, sizeof line, stdin);)
        run(&hierarchy, words_split(line), null);
    return 0;
}
