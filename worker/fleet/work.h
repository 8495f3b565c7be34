/* All that a worker holds for one job record: the job, its attempts, and in the end two records. */
#pragma once

#include "common/kafka/names.h"
#include "common/kafka/wire.h"
#include "worker/delivery/owner.h"
#include "worker/fleet/hub.h"
#include "worker/run/attempts.h"

/* What all of a worker's Works share. */
typedef struct WorkSite {
    AttemptSite attempts;
    Hub *hub;
    Wire *wire;
    void *own_works; /* By name. */
} WorkSite;

typedef struct Work {
    /* First, so that work_of() can cast it back. Its job is NULL if the record held none. */
    Attempts attempts;
    OwnerEntry entry; /* Unused if the job was foreign from the start. */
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

    /* As offers.lua and lease.lua know it. */
    const char *identity;
    const char *share;
    const char *terms; /* These two only if it is to be offered. */
    Bytes record;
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
 * A record that is not a valid job makes a Work with a flaw. So does one whose schema is being
 * looked up, which is also `unreadable`: try again, with the same `received_ms`.
 */
Work *work_new(WorkSite *site, const JobLetter *letter, int64_t received_ms);
void work_free(WorkSite *site, Work *work);

/* Makes it the owner's: ready to be offered, and to be found by its name. */
void work_own(WorkSite *site, Work *work, const JobLetter *letter);
/* NULL unless the owner has that record. */
Work *work_find(const WorkSite *site, const char *name);

#define work_log(level, work, ...)                                                                 \
    log_write(level, LOG_FIELDS("id", (work)->id, "batch", (work)->batch), __VA_ARGS__)

/* Completes the audit record and its result with what only the fleet knows, and encodes both. */
void work_seal(Work *work, Audit *audit);
/* Takes copies of the encoded records that another worker sealed. */
void work_adopt(Work *work, Status status, Bytes result, Bytes audit);
/* Replaces the records with a small `error`, because Kafka would not take them. */
void work_seal_too_large(Work *work, const char *cause);
