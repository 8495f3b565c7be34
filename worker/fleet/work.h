/* All that a worker holds for one job record: the job, its attempts, and in the end two records. */
#pragma once

#include "common/kafka/wire.h"
#include "worker/delivery/owner.h"
#include "worker/fleet/hub.h"
#include "worker/run/attempts.h"

typedef struct Work {
    /* First, so that work_of() can cast it back. Its job is NULL if the record held none. */
    Attempts attempts;
    OwnerEntry entry;
    const Wire *wire;
    Arena arena;

    /* From the record. */
    Source source;
    const char *name; /* Unlike the source, it differs in a topic that was made again. */
    const char *id;   /* These three are fit for keys and logs. The last two may be NULL. */
    const char *batch;
    const char *session;
    bool job_is_partial; /* It only says whom to answer. */
    const char *flaw;    /* Why it is invalid, or NULL. */
    const char *flaw_reason;
    Sha256 content;

    RandomId token; /* Proves the lease. */
    Hub *hub;       /* Hears of the answer to a request for it. */
    Buffer verdict; /* For a repeat: what Redis remembers. */

    Arena records;
    Record result;
    Record audit;
    Position result_position; /* Offset -1 until it is known. */
    Position audit_position;
    Status status;
    const char *reason;
    bool duplicate;
} Work;

static inline Work *work_of(const RunnerJob *job) {
    return (Work *)job;
}

static inline Work *work_of_entry(const OwnerEntry *entry) {
    return work_of(entry->peer);
}

/*
 * A record that is not a valid job makes a Work with a flaw. It gives NULL only while a schema is
 * being looked up: try again, with the same `received_ms`.
 */
Work *work_new(Wire *wire, const AttemptSite *site, Lane lane, const rd_kafka_message_t *message,
               int64_t received_ms);
void work_free(Work *work);

#define work_log(level, work, ...)                                                                 \
    log_write(level, LOG_FIELDS("id", (work)->id, "batch", (work)->batch), __VA_ARGS__)

/* Completes the audit record and its result with what only the fleet knows, and encodes both. */
void work_seal(Work *work, Audit *audit);
/* Takes copies of the encoded records that another worker sealed. */
void work_adopt(Work *work, Status status, Bytes result, Bytes audit);
/* Replaces the records with a small `error`, because Kafka would not take them. */
void work_seal_too_large(Work *work, const char *cause);
