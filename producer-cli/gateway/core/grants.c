#include "producer-cli/gateway/core/grants.h"

#include <archive.h>
#include <archive_entry.h>

#include "common/base/io.h"
#include "producer-cli/client/batch/batch.h"
#include "producer-cli/client/batch/spool.h"

enum { SMALL_JOB_BYTES = 128 * KIB }; /* No input of such a job moves to the store. */

#define MAY_USE "may use"
#define MAY_RUN_IN "may run in"
#define MAY_RESTORE "may restore"

DEFINE_AUTO(struct archive, archive_read_free)

static char *fact_of(const Tenant *tenant, const char *right, const char *digest) {
    return xasprintf("%s %s %s", tenant->name, right, digest);
}

static int add_right(BlobStore *store, const Tenant *tenant, const char *right, const char *digest,
                     Error *error) {
    if (!tenant)
        return 0;
    AUTO(free) char *fact = fact_of(tenant, right, digest);
    return blob_store_mark(store, fact, error) < 0 ? -EIO : 0;
}

static int check_right(BlobStore *store, const Tenant *tenant, const char *right,
                       const char *digest, Error *error) {
    if (!tenant)
        return 0;
    AUTO(free) char *fact = fact_of(tenant, right, digest);
    int r = blob_store_has_mark(store, fact, error);
    if (r == 0)
        return error_set(error, -ENOENT, "there is no blob %.80s; send it to /v1/blobs", digest);
    return r < 0 ? -EIO : add_right(store, tenant, right, digest, error);
}

int grant_add(BlobStore *store, const Tenant *tenant, const char *digest, Error *error) {
    return add_right(store, tenant, MAY_USE, digest, error);
}

int grant_add_image(BlobStore *store, const Tenant *tenant, const char *digest, Error *error) {
    return add_right(store, tenant, MAY_RUN_IN, digest, error);
}

int grant_check(BlobStore *store, const Tenant *tenant, const char *digest, Error *error) {
    return check_right(store, tenant, MAY_USE, digest, error);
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
    if (!tenant)
        return 0;
    int r = for_each_once(digests_of(result, job, &arena), grant_add, store, tenant, error);
    return r == 0 && result && result->snapshot
               ? add_right(store, tenant, MAY_RESTORE, result->snapshot, error)
               : r;
}

bool grants_are_due(const Tenant *tenant, const Result *result) {
    AUTO(arena_clear) Arena arena = {0};
    return tenant && digests_of(result, NULL, &arena).count > 0;
}

static bool names_unlisted_image(const Tenant *tenant, const Job *job) {
    return tenant && job->image && !tenant_lists_image(tenant, job->image);
}

static int check_image(BlobStore *store, const Tenant *tenant, const Job *job, Error *error) {
    if (!names_unlisted_image(tenant, job))
        return 0;
    int r = check_right(store, tenant, MAY_RUN_IN, job->image, error);
    return r == -ENOENT
               ? error_set(error, -EACCES, "image: %s is not among this tenant's", job->image)
               : r;
}

/* A worker mounts the blob that a hard link in a snapshot names. */
static int check_links(BlobStore *store, const Tenant *tenant, int fd, Error *error) {
    AUTO(archive_read_free) struct archive *tar = archive_read_new();
    json_auto_t *seen = json_object();
    archive_read_support_format_tar(tar);
    lseek(fd, 0, SEEK_SET);
    int status = archive_read_open_fd(tar, fd, SMALL_JOB_BYTES);
    for (struct archive_entry *entry; status == ARCHIVE_OK || status == ARCHIVE_WARN;) {
        status = archive_read_next_header(tar, &entry);
        const char *link =
            status == ARCHIVE_OK || status == ARCHIVE_WARN ? archive_entry_hardlink(entry) : NULL;
        if (!link || !digest_hex(link) || json_object_get(seen, link))
            continue;
        int r = grant_check(store, tenant, link, error);
        if (r < 0)
            return r;
        json_object_set_new(seen, link, json_true());
    }
    return status == ARCHIVE_EOF
               ? 0
               : error_set(error, -EINVAL, "it is not a whole, uncompressed tar archive");
}

/* One that no worker saved for this tenant is read through, the first time that it is used. */
static int check_snapshot(BlobStore *store, const Tenant *tenant, const char *digest,
                          Error *error) {
    int r = digest ? check_right(store, tenant, MAY_RESTORE, digest, error) : 0;
    if (r != -ENOENT)
        return r;
    AUTO(close) int fd = temporary_file(error);
    if (fd < 0 || (r = blob_store_get(store, digest, UINT64_MAX, fd, error)) < 0)
        return fd >= 0 && r == -ENOENT ? r : -EIO;
    r = check_links(store, tenant, fd, error);
    return r < 0 ? error_wrap(error, r, "snapshot.from")
                 : add_right(store, tenant, MAY_RESTORE, digest, error);
}

int job_admit(BlobStore *store, const Settings *settings, const Tenant *tenant, Job *job,
              Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    int r = tenant ? job_validate(job, error) : 0;
    if (r < 0 || (r = tenant_claim_job(tenant, job, error)) < 0 ||
        (r = check_image(store, tenant, job, error)) < 0 ||
        (tenant && (r = for_each_once(digests_of(NULL, job, &arena), grant_check, store, tenant,
                                      error)) < 0) ||
        (r = check_snapshot(store, tenant, job->snapshot.from, error)) < 0)
        return r;
    r = job_prepare(job, settings, error);
    return r == 0 || r == -EINVAL || r == -EMSGSIZE ? r : -EIO;
}

bool job_admission_blocks(const Tenant *tenant, Job *job) {
    AUTO(arena_clear) Arena arena = {0};
    return job->arena.size > SMALL_JOB_BYTES || names_unlisted_image(tenant, job) ||
           (tenant && digests_of(NULL, job, &arena).count > 0);
}
