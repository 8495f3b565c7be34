/*
 * Other writers' schemas: looked up in the schemas topic or the registry by a background thread,
 * and kept in a bounded cache. Safe from any thread.
 */
#pragma once

#include "common/avro/schema.h"
#include "common/kafka/frame.h"

typedef struct SchemaCache SchemaCache;

/* Starts nothing until a schema is needed. The arguments must outlive it. */
SchemaCache *schema_cache_new(const Settings *settings, const char *schemas_topic);
void schema_cache_free(SchemaCache *cache);

/*
 * Lends a schema, until schema_cache_return(). -EAGAIN while there is no answer; with `wait`, only
 * once a lookup has failed to get one. A writer publishes its schema before its record, so
 * "unknown" is believed only from a lookup that began after `received_ms`.
 */
int schema_cache_borrow(SchemaCache *cache, SchemaName name, int64_t received_ms, bool wait,
                        const Schema **schema, Error *error);
void schema_cache_return(SchemaCache *cache, const Schema *schema);
