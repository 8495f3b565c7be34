#include "worker/jail/launcher/spawn.h"

#include <fcntl.h>
#include <sched.h>

#include "worker/jail/inside/init.h"
#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

#define FIRST_NAMESPACES (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID)

static void describe_init(const Keeper *keeper) {
    char name[16], map[64];
    int folder = openat(keeper->launcher->proc, FORMAT(name, "%d", keeper->init), O_PATH);
    FORMAT(map, "0 %u 1\n%d %u 1\n", keeper->uid, JAIL_UID, keeper->uid + 1);
    must(kernel_write(folder, "uid_map", map), "map the jail's uids (is Mayfly the host's root?)");
    must(kernel_write(folder, "gid_map", map), "map the jail's gids");
    /* When the host runs out of memory, a job should go before the worker does. */
    must(kernel_write(folder, "oom_score_adj", "1000"), "set the jail's OOM score");
    close(folder);
}

void spawn_init(Keeper *keeper) {
    int sockets[2];
    must_pair(sockets);
    must(setns(keeper->order.root->mounts, CLONE_NEWNS), "enter the image's root");
    /*
     * What a user namespace uses up, such as inotify watches, counts against its creator's uid.
     * That uid may also enter it, which is all the privilege that a warm template has.
     */
    must(seteuid(keeper->order.template ? keeper->order.template->uid : keeper->uid),
         "take the jail's uid (is Mayfly the host's root?)");
    keeper->init = must(kernel_clone(FIRST_NAMESPACES, NULL, cgroup_clone_target(&keeper->cgroup)),
                        "make the jail's namespaces (is user.max_user_namespaces above 0?)");
    if (keeper->init == 0)
        init_run(keeper, sockets[1]);
    must(seteuid(0), "take back the keeper's uid");
    must(setns(keeper->launcher->own_mounts, CLONE_NEWNS), "leave the image's root");
    close(sockets[1]);
    keeper->init_socket = sockets[0];
    describe_init(keeper);
    JailMessage mapped = jail_message(JAIL_MESSAGE_READY);
    jail_message_send(keeper->init_socket, &mapped, 0); /* If init is gone, it has said why. */
}
