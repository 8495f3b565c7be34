/*
 * Walks Avro bytes against their writer's schema, allocating nothing. avro-c trusts lengths,
 * counts and indexes, so it sees only bytes that have passed here.
 */
#pragma once

#include "common/avro/schema.h"
#include "common/avro/type.h"

/* Sets *size to the length of the one value at the start of `bytes`. -EBADMSG if there is none. */
int guard_measure(const Schema *schema, Bytes bytes, size_t *size, Error *error);

/* Takes a zig-zag long from the front of `bytes`. */
bool avro_take_long(Bytes *bytes, int64_t *value);
void avro_append_long(Buffer *out, int64_t value);
