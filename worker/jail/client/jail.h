/*
 * The client of mayfly-jail: runs one command in one fresh jail.
 *
 *     jail_start → read the output until jail_fd is readable → jail_wait → jail_free
 *
 * Calls block. A JailLauncher serves any number of threads; a Jail belongs to one, except for
 * jail_kill. Every descriptor that this module makes is close-on-exec.
 */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"
#include "common/base/memory.h"
#include "worker/jail/protocol/terms.h"

typedef struct JailLauncher JailLauncher;
typedef struct Jail Jail;

typedef struct JailLauncherOptions {
    /*
     * Neither folder need exist yet. Jails read as strangers: rootfs/, a layer, blobs/ and all
     * below them must be open to "others".
     */
    const char *state_dir;    /* Holds images/sha256/HEX/rootfs/. */
    const char *cache_dir;    /* Holds layers/HEX/ and blobs/HEX. */
    uid_t first_uid;          /* Jails take host uids from the 2^23 that start here. */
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
 * Has the jails that were freed taken down, and new ones built ahead. It is apart from jail_free
 * so that a result can leave first. Does not wait. jail_start does it too.
 */
void jail_launcher_restock(JailLauncher *launcher);
/* Free every jail first. Returns once no process or cgroup is left. */
void jail_launcher_free(JailLauncher *launcher);
DEFINE_AUTO(JailLauncher, jail_launcher_free)

typedef struct JailUser {
    uid_t uid;
    gid_t gid;
} JailUser;

/* Looks up a name, "UID" or "UID:GID". */
int jail_user_find(const char *name, JailUser *user, Error *error);
/* Whoever called sudo, or else the current user, who may be root. */
JailUser jail_user_of_caller(void);
/*
 * Becomes `user` for good: its ids and groups, no capabilities, no new privileges, not dumpable.
 * Root keeps only its access to files. A `state_dir` that is missing is first made for `user`.
 */
int jail_user_become(JailUser user, const char *state_dir, Error *error);

typedef struct JailFile {
    const char *path; /* Relative, with no "." or "..". Missing parents are made. */
    JailFileKind kind;
    Bytes content; /* A regular file's bytes, a link's target, or a blob's 64 hex digits. */
    bool executable;
    /* Only in /scratch, and the job's own. Otherwise read-only, in /workspace and /scratch. */
    bool writable;
    unsigned mode;   /* For a writable one: exact permission bits. 0 is 0644 or 0755. */
    int64_t mtime_s; /* 0 is now. */
} JailFile;

typedef LIST(JailFile) JailFiles;

/* Nothing in a spec is needed after jail_start returns. */
typedef struct JailSpec {
    const char *image; /* 64 hex digits, with or without "sha256:". NULL is the host image. */
    JailRuntime runtime;
    JailLimits limits;
    Strings argv; /* argv[0] is looked up in the PATH of `env`. */
    Strings env;  /* NAME=value: the whole environment. */
    /*
     * Become descriptors 0 to 2, unless `terminal` is set. The caller closes its own copies.
     * Pipes are made openable by path (/dev/stdout); a file must already be, as a memfd is.
     */
    int stdio[3];
    /* Made in order, by the jail itself and following no links. A path may appear only once. */
    JailFiles files;
    bool scratch_exec;
    bool keep_scratch;   /* For jail_scratch_fd, and to be another jail's `build`. */
    Jail *build;         /* It exited, with keep_scratch: its /scratch is JAIL_BUILD here. */
    const char *layer;   /* 64 hex digits: shown at JAIL_PACKAGES. May be NULL. */
    uint16_t proxy_port; /* Not 0: listen on the jail's 127.0.0.1, for jail_take_listener. */
    bool terminal;       /* Run on a new terminal, for jail_take_terminal. */
    uint16_t terminal_rows, terminal_columns;
    /*
     * Not empty: try to start warm, where argv is {python, script, arguments...}. This is the
     * part of `env` that the job did not choose, which is all that the shared interpreter sees.
     * A job that cannot run warm runs cold; the outcome says which.
     */
    Strings warm_env;
} JailSpec;

/*
 * Starts the command. Errors: -EINVAL or -E2BIG, the spec is at fault; -ENOTSUP, this host lacks
 * the runtime; any other, the platform failed. In each case nothing ran.
 */
int jail_start(JailLauncher *launcher, const JailSpec *spec, Jail **jail, Error *error);

/* Readable once jail_wait would not block. Do not read it. */
int jail_fd(const Jail *jail);
/* The caller owns the result: a non-blocking listener, a terminal's master, or else -1. */
int jail_take_listener(Jail *jail);
int jail_take_terminal(Jail *jail);
/* Ends the jail with JAIL_KILLED, unless it has ended. From any thread, until jail_free. */
void jail_kill(Jail *jail);

/*
 * Waits, once, until all of the job's processes are dead. Its pipes then hold all that they ever
 * will: drain them without blocking. An error is the platform's, and the command may have run.
 */
int jail_wait(Jail *jail, JailOutcome *outcome, Error *error);

/*
 * After jail_wait, with keep_scratch: /scratch, or -1 if the jail ended before it had one. The jail
 * owns the descriptor. Down to JAIL_DEPTH_MAX every file is readable, because "others" were given
 * access; the owner's bits are the job's. Read-only inputs are there too, except blobs. The content
 * is hostile: use openat2 with RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS, and bounds.
 */
int jail_scratch_fd(const Jail *jail);

/* Takes one jail through every step of confinement, up to the exec. */
int jail_prove(JailLauncher *launcher, Error *error);

/* Kills the jail if it still runs. One that has ended is taken down at the next restocking. */
void jail_free(Jail *jail);
DEFINE_AUTO(Jail, jail_free)
