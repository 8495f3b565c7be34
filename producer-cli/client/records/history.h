/* Past results and audit records, from Kafka, a gateway or the audit file of --local. */
#pragma once

#include "producer-cli/client/cluster/manifest.h"
#include "producer-cli/client/records/status_set.h"

typedef struct History {
    const Settings *settings;
    const char *batch; /* NULL: every batch. */
    Cluster *cluster;  /* NULL when local, or through a gateway. */
    Manifest manifest;
    bool is_remote;
    bool waits; /* Through a gateway, the results so far are those up to the batch's end. */
} History;

int history_open(History *history, const Settings *settings, bool local, const char *batch,
                 Error *error);
void history_close(History *history);

static inline void history_close_at_exit(History *history) {
    history_close(history);
}

/* A visitor borrows the record, and returns 0 to go on or a negative errno. */
typedef int ResultVisit(Result *result, void *context, Error *error);
typedef int AuditVisit(Audit *audit, void *context, Error *error);

/* Visits the batch's results so far. Those of one id come in the order of their writing. */
int history_each_result(History *history, ResultVisit *visit, void *context, Error *error);

/* After that, and only from Kafka: waits for one more record, and visits it if it is a result. */
int history_follow(History *history, int timeout_ms, ResultVisit *visit, void *context,
                   Error *error);

/* NULL matches anything. */
typedef struct AuditFilter {
    const char *id;
    const char *session;
    StatusSet statuses;
} AuditFilter;

int history_each_audit(History *history, AuditFilter filter, AuditVisit *visit, void *context,
                       Error *error);

/* The record that Redis's index names, which may be a repeat's, or NULL. */
Audit *history_look_up(History *history, const char *id);
/* As history_find_audit(), by a scan alone. *out is NULL if there is none. */
int history_search(History *history, const char *id, Audit **out, Error *error);
/* Reads the batch's manifest, which history_open() does by itself. */
int history_load_manifest(History *history, Error *error);

/*
 * The audit record of a job's latest run; with no `batch`, in whichever batch. A repeat that was
 * not run counts only if there is nothing else. -ENOENT if there is none. It leaves no thread.
 */
int history_find_audit(const Settings *settings, bool local, const char *batch, const char *id,
                       Audit **out, Error *error);
