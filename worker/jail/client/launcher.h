/* The launcher as its client sees it: a process, and channels to keepers, some opened ahead of
 * need. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"
#include "common/base/memory.h"
#include "worker/jail/protocol/protocol.h"

typedef struct JailLauncher JailLauncher;

typedef struct JailLauncherOptions {
    /*
     * Neither folder need exist yet. Jails read as strangers: rootfs/, a layer, blobs/ and all
     * below them must be open to "others".
     */
    const char *state_dir;    /* Holds images/sha256/HEX/rootfs/. */
    const char *cache_dir;    /* Holds layers/HEX/ and blobs/HEX. */
    uid_t first_uid;          /* Jails take host uids from the 2^23 that start here. */
    bool allows_root;         /* For JailSpec.user. It takes 2^28 more uids. */
    unsigned spares;          /* Jails to keep built ahead: about the slots, or 0 for one job. */
    const char *runsc;        /* NULL looks in /usr/local/bin and /usr/bin. */
    const char *warm_modules; /* Comma-separated: what a warm interpreter loads. May be NULL. */
} JailLauncherOptions;

/*
 * Starts the mayfly-jail that lies beside this program. Call it with privilege and before any
 * thread exists, then call jail_prove and jail_user_become.
 * `error` names the cause and the fix.
 */
int jail_launcher_start(const JailLauncherOptions *options, JailLauncher **launcher, Error *error);
/* Becomes readable only when the launcher has died, and all jails with it. Do not read it. */
int jail_launcher_fd(const JailLauncher *launcher);
/* What this process was given, and whether runsc is there. */
const JailHost *jail_launcher_host(const JailLauncher *launcher);
/*
 * Has the jails that were closed taken down, and new ones built ahead. It is apart from jail_close
 * so that a result can leave first. Does not wait. jail_open does it too.
 */
void jail_launcher_restock(JailLauncher *launcher);
/* Close every jail first. Returns once no process or cgroup is left. */
void jail_launcher_free(JailLauncher *launcher);
DEFINE_AUTO(JailLauncher, jail_launcher_free)

/* The line to a keeper. What follows is for jail.c. */
typedef struct JailChannel {
    JailKind kind;
    int fd;
    int64_t opened_ms, stocked_ms;
    int64_t host_stamp; /* When the host's /etc had last changed, as its root was ordered. */
} JailChannel;

/* Fills in the rest of `channel`, for a jail of its kind that is built and has never been used. */
int jail_launcher_take(JailLauncher *launcher, JailChannel *channel, Error *error);
/*
 * Ends the channel's jail, and has another of its kind built if the spares have room.
 * `went_well` says that the keeper has given its outcome; then all that waits for a restocking.
 */
void jail_launcher_give_back(JailLauncher *launcher, JailChannel *channel, bool went_well);

/* Waits for a message of that type. FAILED, or any other, becomes an error. */
int jail_channel_expect(int channel, JailMessageType type, JailMessage *message, Error *error);
