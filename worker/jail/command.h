/* The job's process. It confines itself completely, and only then learns what it is to run. */
#pragma once

#include <linux/filter.h>
#include <sys/types.h>

#include "worker/jail/plan.h"

typedef struct Command {
    pid_t pid;
    int socket; /* START goes here. */
} Command;

/* In init. Returns once the new process is confined, and waits for START. */
Command command_fork(const struct sock_fprog *filter);
/* In init. Reaps orphans until the command ends, and then kills whatever it left running. */
JailOutcome command_wait(const Command *command, uint64_t started_us);
void command_kill_all(void);

/* The steps that the job's process takes, in order. It starts with the capabilities of init. */
void command_confine(int socket, const struct sock_fprog *filter);
/* Also connects the standard streams. */
JailPlan command_await_job(int socket);
_Noreturn void command_exec(int socket, const JailPlan *plan);

/* A part of command_confine. */
void command_set_limits(void);
