#include "producer-cli/gateway/core/recent.h"

#include <string.h>

#include "common/avro/codec.h"
#include "common/base/clock.h"

enum { RECENT_MAX_BYTES = 32 * MIB, ENTRY_OVERHEAD_BYTES = 512 };

struct Recent {
    json_t *entries; /* From a name to [JOB, RESULT, TIME], oldest first. */
    size_t bytes;
};

Recent *recent_new(void) {
    Recent *recent = xcalloc(1, sizeof *recent);
    recent->entries = json_object();
    return recent;
}

static Bytes part_of(const json_t *entry, size_t index) {
    const json_t *part = json_array_get(entry, index);
    return (Bytes){json_string_value(part), json_string_length(part)};
}

static size_t size_of(const json_t *entry) {
    return entry ? ENTRY_OVERHEAD_BYTES + part_of(entry, 0).size + part_of(entry, 1).size : 0;
}

static void drop(Recent *recent, const char *name) {
    recent->bytes -= size_of(json_object_get(recent->entries, name));
    json_object_del(recent->entries, name);
}

void recent_add(Recent *recent, Bytes job, const Result *result) {
    AUTO(free) char *name = job_name(result->batch, result->id);
    AUTO(buffer_clear) Buffer encoded = {0};
    result_encode(result, &encoded);
    json_t *entry =
        json_pack("[ooI]", json_stringn_nocheck(job.data, job.size),
                  json_stringn_nocheck(encoded.data, encoded.size), (json_int_t)clock_epoch_ms());
    drop(recent, name);
    recent->bytes += size_of(entry);
    json_object_set_new_nocheck(recent->entries, name, entry);
    while (recent->bytes > RECENT_MAX_BYTES)
        drop(recent, json_object_iter_key(json_object_iter(recent->entries)));
}

Audit *recent_find(const Recent *recent, const char *batch, const char *id) {
    AUTO(free) char *name = job_name(batch, id);
    const json_t *entry = json_object_get(recent->entries, name);
    if (!entry)
        return NULL;
    AUTO(audit_free) Audit *audit = xcalloc(1, sizeof *audit);
    audit->finished_ms = some_long(json_integer_value(json_array_get(entry, 2)));
    Error error;
    return job_decode(schema_of_job(), part_of(entry, 0), &audit->job, &error) < 0 ||
                   result_decode(schema_of_result(), part_of(entry, 1), &audit->result, &error) < 0
               ? NULL
               : TAKE(audit);
}
