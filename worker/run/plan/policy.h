/* What this worker has, and lets a job have. */
#pragma once

#include "common/languages/language.h"
#include "common/settings/settings.h"
#include "worker/delivery/admission.h"
#include "worker/egress/egress.h"
#include "worker/jail/protocol/terms.h"

#define SECRET_PREFIX "MAYFLY_SECRET_"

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
