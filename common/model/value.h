/* Values that the job, the result and the audit record share. Zeroed always means the default. */
#pragma once

#include "common/base/memory.h"
#include "common/base/units.h"

/* The largest encoded job, and the largest encoded result that goes into Kafka. */
#define JOB_MAX_BYTES (8 * MIB)
#define RESULT_MAX_BYTES (8 * MIB)
/* The largest Kafka record: an audit record holds one of each. */
#define RECORD_MAX_BYTES (JOB_MAX_BYTES + RESULT_MAX_BYTES + MIB)

typedef struct MaybeLong {
    bool set;
    int64_t value;
} MaybeLong;

typedef struct MaybeDouble {
    bool set;
    double value;
} MaybeDouble;

static inline MaybeLong some_long(int64_t value) {
    return (MaybeLong){true, value};
}

static inline MaybeDouble some_double(double value) {
    return (MaybeDouble){true, value};
}

static inline int64_t long_or(MaybeLong maybe, int64_t fallback) {
    return maybe.set ? maybe.value : fallback;
}

/* Data that is given in place, or by the digest of a blob, or not at all. */
typedef struct Content {
    Bytes bytes;
    const char *blob;
} Content;

static inline bool content_is_set(Content content) {
    return content.bytes.data || content.blob;
}

typedef struct Limits {
    MaybeLong timeout_ms;
    MaybeLong cpu_time_ms;
    MaybeDouble cpus;
    MaybeLong memory_bytes;
    MaybeLong processes;
    MaybeLong scratch_bytes;
    MaybeLong output_bytes;
    MaybeLong stack_bytes;
    MaybeLong disk_bytes;
} Limits;

typedef enum Runtime { RUNTIME_NATIVE, RUNTIME_GVISOR } Runtime;
