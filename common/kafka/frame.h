/*
 * The bytes before a record's Avro, which name the schema that it was written with.
 *
 *   single-object  C3 01, then the schema's fingerprint in 8 bytes, little-endian
 *   Confluent      00, then the registry's id for the schema in 4 bytes, big-endian
 *   bare           nothing
 */
#pragma once

#include "common/settings/settings.h"

typedef struct SchemaName {
    Framing framing;
    uint64_t id; /* A fingerprint, or a registry's id. */
} SchemaName;

typedef struct Frame {
    SchemaName schema;
    Bytes body;
} Frame;

/* A value with neither marker is bare. So, perhaps, is one that looks like Confluent's. */
Frame frame_parse(Bytes value);
void frame_append(Buffer *out, SchemaName schema);

/* A fingerprint's bytes in hex, in their order on the wire: its key in the schemas topic. */
typedef struct FingerprintKey {
    char hex[17];
} FingerprintKey;

FingerprintKey fingerprint_key(uint64_t fingerprint);
