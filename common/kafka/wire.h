/*
 * Jobs, results and audit records as Kafka records, and back: topic, key, headers and framing.
 * A Wire may be used by several threads at once.
 */
#pragma once

#include "common/kafka/producer.h"
#include "common/kafka/topics.h"
#include "common/model/audit.h"
#include "common/store/blob/store.h"

typedef struct Wire Wire;

/* Does no I/O. `settings` must outlive the wire. */
int wire_new(const Settings *settings, Wire **wire, Error *error);
void wire_free(Wire *wire);
DEFINE_AUTO(Wire, wire_free)

const Topics *wire_topics(const Wire *wire);
BlobStore *wire_store(const Wire *wire);

typedef enum WireWrites {
    WIRE_WRITES_JOBS = 1 << 0,
    WIRE_WRITES_RESULTS = 1 << 1, /* And audit records. */
} WireWrites;

/*
 * Publishes the schemas of what this process will write, to the schemas topic or the registry,
 * and waits until they are stored. Call it once, after topics_check() and before any encoding.
 * `producer` must not be transactional; NULL uses a short-lived one.
 */
int wire_announce(Wire *wire, WireWrites writes, Producer *producer, Error *error);

/*
 * Each fills `record`, whose key, value and headers then live in `arena`. They do no I/O.
 * A job goes to its lane's topic, and fails with -EMSGSIZE above JOB_MAX_BYTES. The record may
 * still be too large for its topic: see fit.h.
 */
int wire_encode_job(const Wire *wire, const Job *job, Arena *arena, Record *record, Error *error);
int wire_encode_result(const Wire *wire, const Result *result, Arena *arena, Record *record,
                       Error *error);
int wire_encode_audit(const Wire *wire, const Audit *audit, Arena *arena, Record *record,
                      Error *error);

/* For `received_ms`: wait for a schema that has to be looked up, instead of failing at once. */
#define WIRE_WAIT INT64_C(-1)

/*
 * Each decodes a record's value, in any accepted framing and with any writer's schema.
 *
 * -EAGAIN says nothing against the record: its schema is being looked up in the background, or
 * the registry or the cluster is away. Try again soon, with the same `received_ms`, which is the
 * clock_steady_ms() at which the record was read; only a lookup that began later can prove a schema
 * unknown. Any other failure is the record's fault, and final; *job is then as
 * job_decode() leaves it.
 *
 * For the short form of a result or an audit record, they fetch the whole from the blob store, and
 * block while they do. If that fails they log why, and give the short form.
 */
int wire_decode_job(Wire *wire, Bytes value, int64_t received_ms, Job **job, Error *error);
int wire_decode_result(Wire *wire, Bytes value, int64_t received_ms, Result **result, Error *error);
int wire_decode_audit(Wire *wire, Bytes value, int64_t received_ms, Audit **audit, Error *error);
