/* One job's terms: what it asked for, held to the policy, with every default filled in. No I/O. */
#pragma once

#include "common/model/result.h"
#include "worker/run/plan/policy.h"

/* Every limit but cpu_time is set. Those of a step that the program does not have are all unset. */
typedef struct ProgramPlan {
    const Language *language; /* NULL for a job that gives argv. */
    Limits limits;
    Limits build_limits;
    Limits prepare_limits; /* Other jobs wait for this step, so the job has no say in them. */
} ProgramPlan;

typedef struct Plan {
    ProgramPlan program;
    ProgramPlan checker; /* Its language is NULL if there is none. */
    Limits ceilings;
    /* Over the program's runs, each of which may have limits of its own. */
    int64_t runs_timeout_ms, most_memory_bytes;
    double most_cpus;
    const char *image;
    const char *user; /* Not NULL: the program's jails have roots of their own. */
    Runtime runtime;
    /* The most that scratch can really hold. Sparse files claim more, at no cost to the job. */
    int64_t files_bytes;
    int64_t total_timeout_ms;
    int64_t idle_timeout_ms, lifetime_ms; /* An episode's. */
    Pairs secrets;
} Plan;

/* What a job gets that asks for nothing, ceilings permitting. */
extern const Limits plan_run_defaults;

/* Returns false if the job is refused, and says why in `result`, whose arena the plan uses. */
bool plan_make(const Policy *policy, const Job *job, Plan *plan, Result *result);

/* The limits on one run of the program. */
Limits plan_case_limits(const Plan *plan, const Job *job, const JobCase *test);

/* The most that the job holds at once. */
Resources plan_needs(const Plan *plan, Resources capacity);
