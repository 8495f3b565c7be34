/* An audit record, as schemas/audit.avsc describes it. Memory is held as in a Job. */
#pragma once

#include "common/model/call.h"

/* What the job was allowed. */
typedef struct AuditPolicy {
    const char *image;
    Runtime runtime;
    bool untrusted;
    bool scratch_exec;
    Strings allow_hosts;
    Strings secrets;
    const char *packages_digest;
    MaybeLong total_timeout_ms;
} AuditPolicy;

/* An earlier try that ended without a verdict. */
typedef struct Attempt {
    int64_t attempt;
    const char *worker;
    MaybeLong started_ms;
    const char *reason;
    const char *message;
} Attempt;

typedef struct Audit {
    Arena arena;
    Job *job; /* NULL when the record was not a job, or was too large to repeat. */
    Result *result;
    const char *code_sha256;
    const char *input_sha256;
    const char *output_sha256;
    const char *image_digest;
    Limits limits;
    Limits build_limits;
    AuditPolicy policy;
    MaybeLong submitted_ms; /* These three count from 1970. */
    MaybeLong started_ms;
    MaybeLong finished_ms;
    LIST(Attempt) attempts;
    bool shell;        /* A `mayfly shell` session. */
    CallRecords calls; /* An episode's, in the order in which they started. */
    const char *version;
    const char *overflow; /* The blob that holds the whole record, if this is its short form. */
} Audit;

/*
 * Takes over `job`, which may be NULL, and `result`. Fits the result, then fills in the three
 * hashes, the image digest, the version and `finished_ms`.
 */
Audit *audit_new(Job *job, Result *result);
/* Frees its job and result too. Either may be taken first, with TAKE. */
void audit_free(Audit *audit);
DEFINE_AUTO(Audit, audit_free)

json_t *audit_to_json(const Audit *audit);
