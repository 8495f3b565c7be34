/*
 * A keeper sees one jail through its life: it builds the jail ahead of the job, holds the job to
 * its limits, reports the outcome, and takes the jail down once the worker hangs up.
 */
#pragma once

#include "worker/jail/cgroup.h"
#include "worker/jail/launcher.h"
#include "worker/jail/template.h"

typedef struct Keeper {
    const Launcher *launcher;
    JailRuntime runtime;
    const Template *template; /* If the jail is warm. */
    int worker;               /* The channel. */
    uid_t uid;                /* On the host, of the jail's init. The job has the next one. */
    Cgroup cgroup;
    pid_t init; /* 0 once it has been reaped. */
    int init_socket;
    int space;  /* The jail's tmpfs. */
    int mounts; /* The jail's mount namespace, if scratch is kept. Or -1. */
    JailStart start;
    uint64_t idle_cpu_us; /* What building the jail took. */
    uint64_t started_us;
} Keeper;

/* `root` is the namespace from root_build. `template` may be NULL. */
_Noreturn void keeper_run(const Launcher *launcher, JailRuntime runtime, int root,
                          const Template *template, int channel);
