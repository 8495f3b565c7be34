/* All that a worker holds for one ticket: the job, its attempts, and in the end its two records. */
#pragma once

#include "worker/fleet/fleet.h"

/* An attempt's reason until it ends in some other way. */
#define REASON_WORKER_LOST "worker_lost"

typedef struct Work {
    Ticket ticket; /* First, so that work_of can cast it back. */
    Fleet *fleet;
    Arena arena;

    /* From the record. */
    Source source;
    MaybeLong submitted_ms;
    const char *name; /* Unlike the source, it differs in a topic that was made again. */
    const char *id;   /* These three are fit for keys and logs. The last two may be NULL. */
    const char *batch;
    const char *session;
    Job *job;            /* NULL if it was no job, and once the audit record has taken it. */
    bool job_is_partial; /* It only says whom to answer. */
    const char *flaw;    /* Why it is invalid. */
    const char *flaw_reason;
    Sha256 content;

    RandomId token;  /* Proves the lease. */
    json_t *history; /* Attempts that ended without a verdict, as Redis holds them, or NULL. */
    Run *run;
    int attempt; /* The run's number once it has a slot, else 0. */
    int64_t started_ms;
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

static inline Work *work_of(const Ticket *ticket) {
    return (Work *)ticket;
}

/*
 * A record that is not a valid job makes an invalid ticket. The only failure is -EAGAIN, for a
 * schema that is being looked up: try again, with the same `received_ms`.
 */
int work_new(Fleet *fleet, Place place, const rd_kafka_message_t *message, int64_t received_ms,
             Work **out, Error *error);
void work_free(Work *work);

#define work_log(level, work, ...)                                                                 \
    log_write(level, LOG_FIELDS("id", (work)->id, "batch", (work)->batch), __VA_ARGS__)

/* Adds the current attempt to the history. */
void work_remember_attempt(Work *work, const char *reason, const char *message);
/* The history as JSON. The current attempt is in it as it will read if this worker dies. */
Bytes work_history_text(const Work *work, Arena *arena);
/* Replaces the history. Returns whether an attempt in it ended with its worker. */
bool work_restore_history(Work *work, Bytes text);

/* Completes the audit record and its result with what only the fleet knows, and encodes both. */
void work_seal(Work *work, Audit *audit);
/* Takes copies of the encoded records that another worker sealed. */
void work_adopt(Work *work, Status status, Bytes result, Bytes audit);
/* Replaces the records with a small `error`, because Kafka would not take them. */
void work_seal_too_large(Work *work, const char *cause);
