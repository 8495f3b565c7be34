/*
 * Who may use the gateway, and what each may ask for. A tenant's batches are stored under the name
 * "TENANT/BATCH", so that it cannot name another's. A NULL tenant stands for a gateway that has no
 * tenants file, whose callers may do everything.
 */
#pragma once

#include "common/model/result.h"

typedef struct Tenant {
    const char *name;
    Strings token_hashes;
    double weight;
    int64_t max_running; /* 0: no limit. */
    Strings secrets;
    Strings hosts;
    Strings images; /* Globs. */
} Tenant;

typedef struct Tenants {
    Arena arena;
    LIST(Tenant) all;
} Tenants;

int tenants_load(Tenants *tenants, const char *path, Error *error);
/* The error reads "line N: cause", or names the tenant. */
int tenants_parse(Tenants *tenants, Bytes text, Error *error);
const Tenant *tenants_find(const Tenants *tenants, const char *token);

bool tenant_is_name(const char *name);
/* The name that a batch is stored under, and back. The second is NULL for another's batch. */
const char *tenant_batch(const Tenant *tenant, const char *batch, Arena *arena);
const char *tenant_own_batch(const Tenant *tenant, const char *stored);

bool tenant_lists_image(const Tenant *tenant, const char *image);
/* Checks a job's tenant, secrets and hosts, and makes it the tenant's. It must have a batch. */
int tenant_claim_job(const Tenant *tenant, Job *job, Error *error);
