/*
 * What is known of each job of a batch, by id. It keeps an 88-bit hash in place of the id, so a
 * million jobs take about 30 MiB however long their ids are.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum IdState {
    ID_FREE, /* An empty slot. */
    ID_NEW,
    ID_SENT,
    ID_ANSWERED, /* It has a result, but a verdict may yet replace that. */
    ID_SETTLED,
} IdState;

typedef struct IdEntry {
    uint8_t key[11];
    uint8_t state; /* An IdState. */
    uint32_t mark; /* The table's owner gives these two their meaning. */
    uint64_t place;
} IdEntry;

/* A zeroed table is empty. */
typedef struct IdTable {
    struct IdShard *shards; /* Each grows by itself, so that the whole is never held twice. */
    size_t count;
} IdTable;

/* Finds the entry, or adds one as ID_NEW and sets `added`. Earlier entry pointers go stale. */
IdEntry *id_table_add(IdTable *table, const char *id, bool *added);
/* NULL for an id that is unknown or NULL. */
IdEntry *id_table_find(const IdTable *table, const char *id);
void id_table_clear(IdTable *table);

/* A hash of `text`. */
uint64_t id_mark_of(const char *text);
