/* Avro schemas: our three, and other writers'. A Schema never changes, so threads can share it. */
#pragma once

#include "common/base/error.h"
#include "common/base/memory.h"

enum { SCHEMA_MAX_BYTES = 1024 * 1024 };

typedef struct Schema Schema;

/* Parses untrusted text. A schema that is recursive, very deep or very large is refused. */
int schema_parse(Bytes json, Schema **schema, Error *error);
void schema_free(Schema *schema);
DEFINE_AUTO(Schema, schema_free)

/* The schemas that are compiled in. Never freed. */
const Schema *schema_of_job(void);
const Schema *schema_of_result(void);
const Schema *schema_of_audit(void);

/* The text that it was parsed from, with its defaults and doc strings. */
Bytes schema_text(const Schema *schema);
/* CRC-64-AVRO of the parsing canonical form. Single-object encoding has it little-endian. */
uint64_t schema_fingerprint(const Schema *schema);
