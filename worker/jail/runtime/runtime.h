/*
 * What differs between the ways of running a job's command. A runtime is a row in runtimes.c, and a
 * file with these functions, which a jail's init calls in this order.
 */
#pragma once

#include "worker/jail/cgroup/cgroup.h"
#include "worker/jail/inside/command.h"
#include "worker/jail/runtime/template.h"

/* A runtime at work in one jail. */
typedef struct RuntimeState {
    const Filter *filter;
    const Template *template; /* Or NULL. */
    const Cgroup *cgroup;
    int program; /* The row's, opened. Or -1. */
    int keeper;  /* A socket. */
    JobProcess command;
    Account *account; /* The job's user, in a jail with a root of its own. Or NULL. */
} RuntimeState;

typedef struct RuntimeDriver {
    const char *program; /* What the host needs for it, or NULL. */
    bool has_terminal;
    bool filters_itself; /* Its program needs more calls than the outer filter passes. */
    bool needs_trimmer;  /* The kernel cannot kill just one of its processes. */
    /* What the cgroup has to hold beside the job. */
    uint64_t extra_bytes, extra_threads, extra_threads_per_process;

    /* Before the job is known. May be NULL. */
    void (*prepare)(RuntimeState *state);
    /* With the job's files in place, and before its clock starts. May be NULL. */
    void (*open)(RuntimeState *state, const JailMessage *opening);
    /* Lets the command go. Init then drops the capabilities that this needed. */
    void (*start)(RuntimeState *state, const JailMessage *request);
    /* Waits until the command has ended, and kills what it left running. */
    JailOutcome (*wait)(RuntimeState *state, uint64_t started_us);
} RuntimeDriver;
