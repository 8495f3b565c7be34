#include "worker/jail/launcher/spawn.h"

#include <fcntl.h>
#include <sched.h>

#include "worker/jail/inside/init.h"
#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

#define FIRST_NAMESPACES (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID)

static void describe_init(int proc, pid_t init, uid_t uid, const Root *root) {
    char name[16], map[64];
    int folder = openat(proc, FORMAT(name, "%d", init), O_PATH);
    if (root->first_uid)
        FORMAT(map, "0 %u %d\n", root->first_uid, JAIL_IDS);
    else
        FORMAT(map, "0 %u 1\n%d %u 1\n", uid, JAIL_UID, uid + 1);
    must(kernel_write(folder, "uid_map", map),
         "map the jail's uids (does Mayfly have enough uids to give?)");
    must(kernel_write(folder, "gid_map", map), "map the jail's gids");
    /* When the host runs out of memory, a job should go before the worker does. */
    must(kernel_write(folder, "oom_score_adj", "1000"), "set the jail's OOM score");
    close(folder);
}

pid_t spawn_init(const Launcher *launcher, const Root *root, uid_t uid, const RuntimeDriver *driver,
                 RuntimeState state, int *socket) {
    int sockets[2];
    must_pair(sockets);
    must(setns(root->mounts, CLONE_NEWNS), "enter the image's root");
    /*
     * What a user namespace uses up, such as inotify watches, counts against its creator's uid.
     * That uid may also enter it, which is all the privilege that a warm template has.
     */
    must(seteuid(state.template ? state.template->uid : uid),
         "take the jail's uid (does Mayfly have enough uids to give?)");
    state.keeper = sockets[1];
    pid_t init = must(kernel_clone(FIRST_NAMESPACES, NULL, cgroup_clone_target(state.cgroup)),
                      "make the jail's namespaces (is user.max_user_namespaces above 0?)");
    if (init == 0)
        init_run(driver, state, root);
    must(seteuid(0), "take back the keeper's uid");
    must(setns(launcher->own_mounts, CLONE_NEWNS), "leave the image's root");
    close(sockets[1]);
    *socket = sockets[0];
    describe_init(launcher->proc, init, uid, root);
    JailMessage mapped = jail_message(JAIL_MESSAGE_READY);
    jail_message_send(*socket, &mapped, 0); /* If init is gone, it has said why. */
    return init;
}
