/* The job's process, from its start to its end. */
#pragma once

#include <sys/types.h>

#include "worker/jail/inside/filter.h"
#include "worker/jail/protocol/plan.h"
#include "worker/jail/protocol/protocol.h"

typedef struct Command {
    pid_t pid;
    int socket;     /* To one that was started ahead, and waits for START. Or -1. */
    int exec_errno; /* Of one that was not. */
} Command;

/*
 * In init, after confine_heirs and the outer filter. Returns once the confined process has left
 * init's memory. If it cannot be confined, it sends FAILED to `upstream`, the socket of must().
 */
Command command_spawn(const Filter *filter, const JailMessage *request, const JailPlan *plan,
                      int upstream);
/* In init. Reaps orphans until the command ends, and then kills whatever it left running. */
JailOutcome command_wait(const Command *command, uint64_t started_us);
void command_kill_all(void);

/* In the job's process. */
void command_take_streams(const JailMessage *request);
/* Returns only on failure, with the errno. */
int command_exec(const JailPlan *plan);
