/*
 * A keeper sees one jail at a time through its life: it builds the jail ahead of the job, holds the
 * job to its limits, reports the outcome, and takes the jail down when the worker is done with it.
 * It never reads a job's command, environment or files.
 */
#pragma once

#include "worker/jail/launcher/launcher.h"
#include "worker/jail/launcher/root.h"
#include "worker/jail/runtime/template.h"

typedef struct KeeperOrder {
    int channel; /* To the worker. */
    JailRuntime runtime;
    const Root *root;
    const Template *template; /* NULL for a cold jail, or if none could be started. */
} KeeperOrder;

_Noreturn void keeper_run(const Launcher *launcher, KeeperOrder order);
