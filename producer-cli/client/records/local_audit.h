/*
 * The audit file of --local: an Avro container that any number of processes add to. When a release
 * changes the schema, the file is set aside as FILE.1, FILE.2 and so on, and is still read.
 * FILE.batches stands in for the batches topic: each line is [BATCH, FIRST_ID, PART, TIME_MS].
 */
#pragma once

#include "common/avro/container.h"
#include "common/model/audit.h"
#include "producer-cli/client/cluster/manifest.h"

/* The `audit-file` setting, else mayfly/audit.avro in the caller's state folder. Free it. */
char *local_audit_path(const Settings *settings);

typedef struct LocalAudit {
    ContainerWriter writer;
    Buffer encoded;
} LocalAudit;

/* Call it before dropping privilege. */
int local_audit_open(LocalAudit *file, const Settings *settings, Error *error);
int local_audit_append(LocalAudit *file, const Audit *audit, Error *error);
/* Only after an open that succeeded. */
void local_audit_close(LocalAudit *file);

/* Returns 0 to go on. Anything else ends the reading and is returned. */
typedef int LocalAuditVisit(const Schema *writer, Bytes record, void *context, Error *error);

/* Visits every record, oldest first. A file that does not exist has none. */
int local_audit_read(const Settings *settings, LocalAuditVisit *visit, void *context, Error *error);

int local_audit_add_part(const Settings *settings, const char *batch, const char *first_id,
                         json_t *part, Error *error);

typedef struct LocalPart {
    const char *batch;
    const char *first_id;
    json_t *json;
    int64_t time_ms; /* 0 if the line does not say. */
} LocalPart;

int local_audit_each_part(const Settings *settings,
                          void (*visit)(const LocalPart *part, void *context), void *context,
                          Error *error);
