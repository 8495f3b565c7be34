/* Audit records, oldest first. Partitions are read in no order, so they wait on disk for sorting.
 */
#pragma once

#include "producer-cli/client/batch/spool.h"
#include "producer-cli/client/records/history.h"

/* Set `render` and zero the rest. */
typedef struct AuditList {
    /* Appends what is kept of a record: audit_encode for all of it, or something shorter. */
    void (*render)(const Audit *audit, Buffer *out);
    size_t count;
    Spool spool;
    Buffer entries;
} AuditList;

/* It blocks. */
int audit_list_load(AuditList *list, History *history, AuditFilter filter, Error *error);
/* What `render` made of a record, valid until the next call. */
int audit_list_read(AuditList *list, size_t index, Bytes *rendered, Error *error);
void audit_list_clear(AuditList *list);

static inline void audit_list_clear_at_exit(AuditList *list) {
    audit_list_clear(list);
}

/* When it ran, or else when it was answered. */
int64_t audit_time_ms(const Audit *audit);
