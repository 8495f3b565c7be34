#include "common/model/audit.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/model/shape.h"

static bool is_input(const char *field) {
    static const char *inputs[] = {"args",    "argv",     "files", "stdin",   "env",
                                   "secrets", "lockfile", "cases", "snapshot"};
    return strings_contain((Strings){inputs, COUNT_OF(inputs)}, field);
}

static void hash_line(Hasher *hasher, const char *hex) {
    hasher_add(hasher, hex, bytes_of(hex).size);
    hasher_add(hasher, "\n", 1);
}

static void hash_streams(Hasher *hasher, const RunResult *run) {
    hash_line(hasher, sha256_of(run->out.kept).hex);
    hash_line(hasher, sha256_of(run->err.kept).hex);
}

/* docs/hashes.md defines it for users. */
static Sha256 output_sha256(const Result *result) {
    AUTO(hasher_free) Hasher *hasher = hasher_new();
    hash_streams(hasher, &result->run);
    FOR_EACH (item, result->cases)
        hash_streams(hasher, item);
    FOR_EACH (file, result->files) {
        hash_line(hasher, sha256_of(bytes_of(file->path)).hex);
        hash_line(hasher, file->sha256);
    }
    return hasher_finish(hasher);
}

Audit *audit_new(Job *job, Result *result) {
    Audit *audit = xcalloc(1, sizeof *audit);
    Arena *arena = &audit->arena;
    result_fit(result);
    audit->job = job;
    audit->result = result;
    if (job && job->code.data)
        audit->code_sha256 = arena_text(arena, sha256_of(job->code).hex);
    if (job)
        audit->input_sha256 = arena_text(arena, shape_sha256(&job_shape, job, is_input).hex);
    audit->output_sha256 = arena_text(arena, output_sha256(result).hex);
    audit->image_digest = arena_text(arena, result->image_digest);
    audit->finished_ms = some_long(clock_epoch_ms());
    audit->version = MAYFLY_VERSION;
    return audit;
}

void audit_free(Audit *audit) {
    if (!audit)
        return;
    job_free(audit->job);
    result_free(audit->result);
    arena_clear(&audit->arena);
    free(audit);
}
