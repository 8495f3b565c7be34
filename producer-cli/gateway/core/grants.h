/*
 * Which blobs a tenant may use: those that it has sent, and those that its results name. Each grant
 * is a mark in the blob store, so every gateway knows of it. These calls block, on any thread, and
 * do nothing for a NULL tenant.
 */
#pragma once

#include "common/store/blob/store.h"
#include "producer-cli/gateway/core/tenants.h"

typedef int GrantStep(BlobStore *store, const Tenant *tenant, const char *digest, Error *error);

int grant_add(BlobStore *store, const Tenant *tenant, const char *digest, Error *error);
/* For an image that a worker saved. One that a tenant wrote itself could name any layer. */
int grant_add_image(BlobStore *store, const Tenant *tenant, const char *digest, Error *error);
/* -ENOENT, worded as for a blob that is not there, unless it was granted. Renews the grant. */
int grant_check(BlobStore *store, const Tenant *tenant, const char *digest, Error *error);

/* Grants what a result or a job names. `job` may be NULL. */
int grants_add_all(BlobStore *store, const Tenant *tenant, const Result *result, Job *job,
                   Error *error);
/* Whether that would have anything to do for a result. It does not block. */
bool grants_are_due(const Tenant *tenant, const Result *result);

/*
 * Makes a job that has a batch ready to send for a tenant: checks it, and moves large inputs to the
 * store. -EACCES for what the tenant may not use, -ENOENT for a blob that it does not have, -EINVAL
 * or -EMSGSIZE for a bad job. Any other failure is the platform's.
 */
int job_admit(BlobStore *store, const Settings *settings, const Tenant *tenant, Job *job,
              Error *error);
/* If not, job_admit() returns at once. */
bool job_admission_blocks(const Tenant *tenant, Job *job);
