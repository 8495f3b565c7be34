/* What this worker lets a job have, and what a job gets where it does not choose. No I/O. */
#pragma once

#include "common/languages/language.h"
#include "common/model/result.h"
#include "common/settings/settings.h"
#include "worker/delivery/admission.h"
#include "worker/egress/egress.h"
#include "worker/jail/protocol/terms.h"

typedef struct Policy {
    Arena arena;
    const Settings *settings;
    Languages languages;
    Pairs secrets;
    Pairs secret_hosts; /* A secret's name, and one host that it may be used with. */
    /* The rest is set by policy_fit_host. */
    const Egress *egress;
    Resources capacity;
    Limits ceilings;
    bool has_gvisor;
} Policy;

/* Reads the languages, and the secrets in the environment, into a zeroed Policy. */
int policy_load(Policy *policy, const Settings *settings, Error *error);
void policy_fit_host(Policy *policy, const JailHost *host, const Egress *egress);
void policy_clear(Policy *policy);

/* One job's terms. Every limit but cpu_time is set; those of other steps only if it has them. */
typedef struct Plan {
    const Language *language; /* NULL for a job that gives argv. */
    bool builds;
    const char *image;
    Runtime runtime;
    Limits limits;
    Limits build_limits;
    Limits prepare_limits; /* Other jobs wait for this step, so the job has no say in them. */
    /* The most that scratch can really hold. Sparse files claim more, at no cost to the job. */
    int64_t files_bytes;
    int64_t total_timeout_ms;
    Pairs secrets;
} Plan;

/* Returns false if the job is refused, and says why in `result`, whose arena the plan uses. */
bool policy_plan(const Policy *policy, const Job *job, Plan *plan, Result *result);
