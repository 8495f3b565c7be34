/* The job's process, from its start to its end. */
#pragma once

#include <sys/types.h>

#include "worker/jail/inside/account.h"
#include "worker/jail/inside/filter.h"
#include "worker/jail/protocol/plan.h"
#include "worker/jail/protocol/protocol.h"

typedef struct JobProcess {
    pid_t pid;
    int socket;       /* On which it tells init how its start went. -1 until there is a process. */
    int exec_errno;   /* Of one that was not started ahead. */
    bool bad_workdir; /* That errno is about the working directory. */
} JobProcess;

/*
 * In init, after confine_heirs and the outer filter. Returns once the confined process has left
 * init's memory. `upstream` is init's own socket of must().
 */
JobProcess command_spawn(const Filter *filter, const Account *account, const JailMessage *request,
                         const JailPlan *plan, int upstream);

/* In the job's process. */
void command_take_streams(const JailMessage *request);
/* Returns only on failure, with the errno. */
int command_exec(const JailPlan *plan);
