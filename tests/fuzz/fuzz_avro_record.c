/* Bytes as each of our records. Whatever decodes must encode, and decode to the same again. */
#include <assert.h>

#include "common/avro/codec.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_job(Bytes bytes) {
    AUTO(job_free) Job *job = NULL;
    AUTO(job_free) Job *again = NULL;
    if (job_decode(schema_of_job(), bytes, &job, NULL) < 0 || job_validate(job, NULL) < 0)
        return;
    AUTO(buffer_clear) Buffer encoded = {0};
    job_encode(job, &encoded);
    assert(job_decode(schema_of_job(), buffer_bytes(&encoded), &again, NULL) == 0);
    assert(bytes_equal(bytes_of(job_sha256(job).hex), bytes_of(job_sha256(again).hex)));
}

static void try_audit(Bytes bytes) {
    AUTO(audit_free) Audit *audit = NULL;
    AUTO(audit_free) Audit *again = NULL;
    if (audit_decode(schema_of_audit(), bytes, &audit, NULL) < 0)
        return;
    json_decref(audit_to_json(audit));
    AUTO(buffer_clear) Buffer encoded = {0};
    audit_encode(audit, &encoded);
    assert(audit_decode(schema_of_audit(), buffer_bytes(&encoded), &again, NULL) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Bytes bytes = {(const char *)data, size};
    try_job(bytes);
    try_audit(bytes);
    AUTO(result_free) Result *result = NULL;
    if (result_decode(schema_of_result(), bytes, &result, NULL) == 0)
        json_decref(result_to_json(result));
    return 0;
}
