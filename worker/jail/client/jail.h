/*
 * The client of mayfly-jail: opens a fresh jail, runs one command in it, and destroys it.
 *
 *     jail_open → jail_exec → read the output until jail_fd is readable → jail_wait → jail_close
 *
 * Calls block. A JailLauncher serves any number of threads; a Jail belongs to one, except for
 * jail_kill. Every descriptor that this module makes is close-on-exec.
 */
#pragma once

#include "worker/jail/client/launcher.h"
#include "worker/jail/client/spec.h"
#include "worker/jail/client/user.h"

/*
 * Takes a jail, and has the files placed in it. It does not wait for them: if they do not fit, the
 * command's outcome says so. Errors, here and from jail_exec: -EINVAL or -E2BIG, the caller's
 * description is at fault; -ENOTSUP, this host or runtime cannot do it; any other, the platform
 * failed. In each case nothing ran.
 */
int jail_open(JailLauncher *launcher, const JailSpec *spec, Jail **jail, Error *error);
/* Starts a command, and with it the clock. A jail takes one; a second gets -EBUSY. */
int jail_exec(Jail *jail, const JailCommand *command, Error *error);

/* Readable once jail_wait would not block. Do not read it. */
int jail_fd(const Jail *jail);
/* The caller owns the result: a listener, a socket for DNS, a terminal's master, or else -1. */
int jail_take_listener(Jail *jail);
int jail_take_resolver(Jail *jail);
int jail_take_terminal(Jail *jail);
/* Between jail_exec and jail_wait. If the jail has ended, `gauges` stay as they are. */
void jail_measure(Jail *jail, JailGauges *gauges);
/* Ends the jail with JAIL_KILLED, unless it has ended. From any thread, until jail_close. */
void jail_kill(Jail *jail);

/* What a running job has changed in its writable root, on its way out as an image layer. */
typedef struct JailSave {
    int data;   /* A pipe with the tar archive, which is hostile. */
    int socket; /* Readable once jail_save_check would not block. */
} JailSave;

/* Set both descriptors to -1 first, and close them afterwards even if this fails. */
int jail_save_start(Jail *jail, JailSave *save, Error *error);
/* After the end of the data: whether that was all of it. */
int jail_save_check(const JailSave *save, Error *error);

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
void jail_close(Jail *jail);
DEFINE_AUTO(Jail, jail_close)
