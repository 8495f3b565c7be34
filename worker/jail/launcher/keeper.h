/*
 * A keeper sees one jail at a time through its life: it builds the jail ahead of the job, holds the
 * job to its limits, reports the outcome, and takes the jail down when the worker is done with it.
 * It never reads a job's command, environment or files.
 */
#pragma once

#include "worker/jail/cgroup/cgroup.h"
#include "worker/jail/launcher/launcher.h"
#include "worker/jail/launcher/root.h"
#include "worker/jail/runtime/template.h"

typedef struct Order {
    int channel; /* To the worker. */
    JailRuntime runtime;
    const Root *root;
    const Template *template; /* NULL for a cold jail, or if none could be started. */
} Order;

typedef struct Keeper {
    const Launcher *launcher;
    Order order;
    uid_t uid; /* On the host, of the jail's init. The job has the next one. */
    Cgroup cgroup;
    pid_t init; /* 0 once it has been reaped. */
    int init_socket;
    int space;  /* The jail's tmpfs. */
    int mounts; /* The jail's mount namespace, if scratch is kept. Or -1. */
    JailStart start;
    uint64_t idle_cpu_us; /* What building the jail took. */
    uint64_t started_us;
} Keeper;

_Noreturn void keeper_run(const Launcher *launcher, Order order);
