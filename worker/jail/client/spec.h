/* Describes a jail, and a command to run in it. */
#pragma once

#include "common/base/memory.h"
#include "worker/jail/protocol/network.h"
#include "worker/jail/protocol/terms.h"

typedef struct Jail Jail;

typedef struct JailFile {
    const char *path; /* Relative, with no "." or "..". Missing parents are made. */
    JailFileKind kind;
    Bytes content; /* A regular file's bytes, a link's target, or a blob's 64 hex digits. */
    bool executable;
    /* Only in /scratch, and the job's own. Otherwise read-only, in /workspace and /scratch. */
    bool writable;
    unsigned mode;    /* For a writable one: exact permission bits. 0 is 0644 or 0755. */
    int64_t mtime_ns; /* 0 is now. */
} JailFile;

typedef LIST(JailFile) JailFiles;

/* Nothing in it is needed after jail_exec returns. */
typedef struct JailCommand {
    Strings argv; /* argv[0] is looked up in the PATH of `env`. */
    Strings env;  /* NAME=value: the whole environment. */
    /*
     * Become descriptors 0 to 2, unless `terminal` is set. The caller closes its own copies.
     * Pipes are made openable by path (/dev/stdout); a file must already be, as a memfd is.
     */
    int stdio[3];
    const char *workdir; /* Absolute, or NULL for scratch. It is made if the job may. */
    bool terminal;       /* Run on a new terminal, for jail_take_terminal. */
    uint16_t terminal_rows, terminal_columns;
} JailCommand;

/* Nothing in it is needed after jail_open returns. */
typedef struct JailSpec {
    const char *image; /* 64 hex digits, with or without "sha256:". NULL is the host image. */
    JailRuntime runtime;
    JailLimits limits;
    /* Not NULL: the jail has a root of its own, and the job is this user of the image. Native only.
     */
    const char *user;
    bool starts_as_root; /* With `user`, who then only owns scratch. */
    uint64_t disk_bytes; /* With `user`. Not 0: that root is writable, up to this size. */
    /* Made in order, by the jail itself and following no links. A path may appear only once. */
    JailFiles files;
    bool scratch_exec;
    bool lasting;           /* At its memory limit it loses a process, and goes on. */
    bool keep_scratch;      /* For jail_scratch_fd, and to be another jail's `build`. */
    Jail *build;            /* It exited, with keep_scratch: its /scratch is JAIL_BUILD here. */
    const char *kept_build; /* Or 64 hex digits: an entry of the build cache is. */
    const char *layer;      /* 64 hex digits: shown at JAIL_PACKAGES. May be NULL. */
    uint16_t proxy_port;    /* Not 0: listen on the jail's 127.0.0.1, for jail_take_listener. */
    JailNetwork network;    /* What else leads to that listener. */
    /*
     * Not NULL: the command that jail_exec will be given, {python, script, arguments...}, is to
     * start warm. If it cannot it runs cold, and the outcome says which.
     */
    const JailCommand *warm_command;
    /* The part of its `env` that the job did not choose: all that the shared interpreter sees. */
    Strings warm_env;
    const char *warm_tenant;  /* Tenants share no interpreter. May be NULL. */
    const char *warm_library; /* A module for it to load beside the usual ones. May be NULL. */
} JailSpec;
