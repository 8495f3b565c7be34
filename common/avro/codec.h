/*
 * The model to and from bare Avro, with no framing. Safe from any thread.
 *
 * Decoding takes hostile bytes and any writer's schema. Fields and enum symbols match by name,
 * and a field that the writer lacks has its default. A job that sets a field or a symbol that we
 * do not know is an error; in a result or an audit record it is passed over.
 */
#pragma once

#include "common/avro/schema.h"
#include "common/model/audit.h"

/* These append to `out`, using our own schema. */
void job_encode(const Job *job, Buffer *out);
void result_encode(const Result *result, Buffer *out);
void audit_encode(const Audit *audit, Buffer *out);

/* -EMSGSIZE, stating the limit, if `size` encoded bytes are too many for a job. */
int job_check_size(size_t size, Error *error);

/*
 * Does not validate. If the bytes are sound Avro but not a job that we can run (too large, an
 * unknown field that is set), it fails and still sets *job to one that has only the id, batch,
 * session and labels, so that the rejection reaches whoever waits for it. Else *job is NULL.
 */
int job_decode(const Schema *writer, Bytes bytes, Job **job, Error *error);
int result_decode(const Schema *writer, Bytes bytes, Result **result, Error *error);
int audit_decode(const Schema *writer, Bytes bytes, Audit **audit, Error *error);
