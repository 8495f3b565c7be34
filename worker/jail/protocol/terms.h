/* What the launcher and its client both speak of: a jail's layout, limits and outcome. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define JAIL_UID 1000
#define JAIL_USER "mayfly"
#define JAIL_HOSTNAME "mayfly"
#define JAIL_HOME "/home/mayfly"
#define JAIL_SCRATCH "/scratch"
#define JAIL_WORKSPACE "/workspace"
#define JAIL_BUILD "/build"       /* Read-only, and executable. */
#define JAIL_PACKAGES "/packages" /* Likewise. */
#define JAIL_HOOKS "/var/mayfly"  /* Read-only: runtime/hooks, with stdio.c as stdio.o. */

enum {
    JAIL_DEPTH_MAX = 64,     /* Folders within folders, in kept scratch. */
    JAIL_FILES_MAX = 200000, /* In one spec. */
    JAIL_LAYERS_MAX = 200,   /* Of an image. Their paths have to fit a mount's options. */
    JAIL_IDS = 65536,        /* The uids and gids of a jail that has a root of its own. */
    JAIL_USER_SIZE = 72,
    JAIL_WORKDIR_SIZE = 1032,
    JAIL_LOCKS_MAX = 10000, /* Byte-range locks that a job is sure to be allowed. */
};

typedef enum JailRuntime { JAIL_NATIVE, JAIL_GVISOR, JAIL_RUNTIMES } JailRuntime;

typedef enum JailFileKind {
    JAIL_FILE_REGULAR,
    JAIL_FILE_BLOB,    /* Mounted from blobs/HEX; copied if it is writable. */
    JAIL_FILE_FOLDER,  /* Always writable. */
    JAIL_FILE_SYMLINK, /* Likewise. */
} JailFileKind;

typedef struct JailHost {
    uint64_t memory_bytes; /* The least of the machine's memory and its cgroups' limits. */
    double cpus;           /* The least of the CPU affinity and its cgroups' quotas. */
    bool has_runtime[JAIL_RUNTIMES];
    bool has_terminal[JAIL_RUNTIMES];
} JailHost;

/* All are above zero, but for cpu_time_ms, grace_ms and stack_bytes. */
typedef struct JailLimits {
    uint64_t timeout_ms;
    uint64_t grace_ms;    /* At most this much of cpu_wait_us is added to the timeout. */
    uint64_t cpu_time_ms; /* 0 is none. */
    uint64_t memory_bytes;
    uint64_t stack_bytes; /* The main thread's, and the default of others. 0 is 8 MiB. */
    uint64_t scratch_bytes;
    uint64_t processes;
    double cpus;
} JailLimits;

typedef enum JailEnd {
    JAIL_EXITED,       /* The main process ended by itself: see wait_status. */
    JAIL_EXEC_FAILED,  /* See `failure_errno`. */
    JAIL_FILES_FAILED, /* The files do not fit scratch (ENOSPC) or collide: see `failure_errno`. */
    JAIL_TIMEOUT,
    JAIL_CPU_LIMIT,
    JAIL_MEMORY_LIMIT,
    JAIL_HOST_OOM, /* The kernel killed a process for memory, with the job below its limit. */
    JAIL_KILLED,   /* By jail_kill. */
    JAIL_UNKNOWN_USER,
} JailEnd;

typedef struct JailOutcome {
    JailEnd end;
    int wait_status; /* As from waitpid. Only with JAIL_EXITED. */
    int failure_errno;
    bool bad_workdir;   /* With JAIL_EXEC_FAILED: `failure_errno` is about that folder. */
    bool hit_disk;      /* The disk was out of bytes or inodes at the end. */
    bool hit_processes; /* A fork was refused. */
    bool hit_scratch;   /* Scratch was out of bytes or inodes at the end. */
    bool hit_locks;     /* The memory that ran out was that for byte-range locks. */
    bool warm;
    uint64_t setup_us; /* From the request to the command's start. */
    uint64_t wall_us;
    uint64_t cpu_us;
    /* How much of wall_us it lost to others on the host. An estimate, good to a few percent. */
    uint64_t cpu_wait_us;
    uint64_t peak_memory_bytes;
} JailOutcome;

/* A lasting jail's counts so far. */
/* What a lasting jail under gVisor may hold beyond its limit, until a process is killed. */
enum { JAIL_HEADROOM_BYTES = 256 << 20 };

typedef struct JailGauges {
    uint64_t cpu_us, peak_memory_bytes, oom_kills, refused_forks;
    double ready_us, wanted_us; /* See cgroup/timer.h. */
    bool host_ran_out;          /* The kills were not for the jail's own limit. */
    bool scratch_is_full, disk_is_full;
} JailGauges;
