#include "producer-cli/gateway/core/grants.h"

#include "producer-cli/client/batch/batch.h"

enum { SMALL_JOB_BYTES = 128 * KIB }; /* No input of such a job moves to the store. */

static char *fact_of(const Tenant *tenant, const char *digest) {
    return xasprintf("%s may use %s", tenant->name, digest);
}

int grant_add(BlobStore *store, const Tenant *tenant, const char *digest, Error *error) {
    if (!tenant)
        return 0;
    AUTO(free) char *fact = fact_of(tenant, digest);
    return blob_store_mark(store, fact, error) < 0 ? -EIO : 0;
}

int grant_check(BlobStore *store, const Tenant *tenant, const char *digest, Error *error) {
    if (!tenant)
        return 0;
    AUTO(free) char *fact = fact_of(tenant, digest);
    int r = blob_store_has_mark(store, fact, error);
    if (r == 0)
        return error_set(error, -ENOENT, "there is no blob %.80s; send it to /v1/blobs", digest);
    return r < 0 ? -EIO : grant_add(store, tenant, digest, error);
}

static void add_digest(Strings *digests, const char *digest, Arena *arena) {
    if (digest)
        *LIST_ADD(arena, digests) = digest;
}

static Strings digests_of(const Result *result, Job *job, Arena *arena) {
    Strings digests = {0};
    if (result) {
        FOR_EACH (file, result->files)
            add_digest(&digests, file->blob, arena);
        add_digest(&digests, result->snapshot, arena);
    }
    if (job) {
        JobInputs inputs = job_inputs_largest_first(job);
        FOR_EACH (input, inputs)
            add_digest(&digests, (*input)->blob, arena);
        add_digest(&digests, job->snapshot.from, arena);
    }
    return digests;
}

typedef int GrantStep(BlobStore *store, const Tenant *tenant, const char *digest, Error *error);

static int for_each_once(Strings digests, GrantStep *step, BlobStore *store, const Tenant *tenant,
                         Error *error) {
    json_auto_t *seen = json_object();
    FOR_EACH (digest, digests) {
        int r = json_object_get(seen, *digest) ? 0 : step(store, tenant, *digest, error);
        if (r < 0)
            return r;
        json_object_set_new(seen, *digest, json_true());
    }
    return 0;
}

int grants_add_all(BlobStore *store, const Tenant *tenant, const Result *result, Job *job,
                   Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    return tenant ? for_each_once(digests_of(result, job, &arena), grant_add, store, tenant, error)
                  : 0;
}

bool grants_are_due(const Tenant *tenant, const Result *result) {
    AUTO(arena_clear) Arena arena = {0};
    return tenant && digests_of(result, NULL, &arena).count > 0;
}

static bool names_unlisted_image(const Tenant *tenant, const Job *job) {
    return tenant && job->image && !tenant_lists_image(tenant, job->image);
}

/* An image that the tenant saved for itself is a blob of its own. */
static int check_image(BlobStore *store, const Tenant *tenant, const Job *job, Error *error) {
    if (!names_unlisted_image(tenant, job))
        return 0;
    int r = digest_hex(job->image) ? grant_check(store, tenant, job->image, error) : -ENOENT;
    return r == -ENOENT
               ? error_set(error, -EACCES, "image: %s is not among this tenant's", job->image)
               : r;
}

int job_admit(BlobStore *store, const Settings *settings, const Tenant *tenant, Job *job,
              Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    int r = tenant ? job_validate(job, error) : 0;
    if (r < 0 || (r = tenant_claim_job(tenant, job, error)) < 0 ||
        (r = check_image(store, tenant, job, error)) < 0 ||
        (tenant &&
         (r = for_each_once(digests_of(NULL, job, &arena), grant_check, store, tenant, error)) < 0))
        return r;
    r = job_prepare(job, settings, error);
    return r == 0 || r == -EINVAL || r == -EMSGSIZE ? r : -EIO;
}

bool job_admission_blocks(const Tenant *tenant, Job *job) {
    AUTO(arena_clear) Arena arena = {0};
    return job->arena.size > SMALL_JOB_BYTES || names_unlisted_image(tenant, job) ||
           (tenant && digests_of(NULL, job, &arena).count > 0);
}
