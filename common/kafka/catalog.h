/*
 * Other writers' schemas: looked up in the schemas topic or the registry by a background thread,
 * and kept in a bounded cache. Safe from any thread.
 */
#pragma once

#include "common/avro/schema.h"
#include "common/kafka/frame.h"

typedef struct Catalog Catalog;

/* Starts nothing until a schema is needed. The arguments must outlive it. */
Catalog *catalog_new(const Settings *settings, const char *schemas_topic);
void catalog_free(Catalog *catalog);

/*
 * Lends a schema, until catalog_return(). -EAGAIN while there is no answer; with `wait`, only once
 * a lookup has failed to get one. A writer publishes its schema before its record, so "unknown" is
 * believed only from a lookup that began after `received_ms`.
 */
int catalog_borrow(Catalog *catalog, SchemaName name, int64_t received_ms, bool wait,
                   const Schema **schema, Error *error);
void catalog_return(Catalog *catalog, const Schema *schema);
