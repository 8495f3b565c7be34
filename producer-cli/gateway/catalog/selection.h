/* The rows of a catalog that a caller may see and has asked for: in order, or in groups. */
#pragma once

#include "producer-cli/gateway/catalog/catalog.h"
#include "producer-cli/gateway/core/tenants.h"

/* Set the first group, in which NULL, 0 and false narrow nothing, and call selection_bind(). */
typedef struct Selection {
    const Tenant *tenant;
    const char *batch; /* As stored. */
    const char *session, *id, *cause;
    const char *search; /* A part of the id, batch or session. */
    uint32_t states;    /* A bit for each. */
    bool flagged;       /* It hit a limit, or was refused a connection. */
    bool episodes;

    const Catalog *catalog;
    Word wanted[ROW_TEXTS];
    bool is_empty;
} Selection;

void selection_bind(Selection *selection, const Catalog *catalog);
/* Starting from `*place`, which is first 0: the next row, latest added first, or NULL. */
const CatalogRow *selection_next(const Selection *selection, size_t *place);
/* A text of a row, as the tenant knows it. */
const char *selection_text(const Selection *selection, const CatalogRow *row, RowText which);

typedef enum RowOrder { BY_LATEST, BY_EARLIEST, BY_WALL, BY_CPU, BY_MEMORY, BY_SCORE } RowOrder;

typedef struct RankedRow {
    int64_t rank;
    size_t index;
} RankedRow;

/* Leaves in `ranked` the first `wanted` RankedRows, or a few more. Returns how many rows match. */
size_t selection_rank(const Selection *selection, RowOrder order, size_t wanted, Buffer *ranked);

typedef struct RowGroup {
    uint64_t key;
    const CatalogRow *sample;
    uint32_t counts[ROW_STATES];
    uint32_t jobs, verdicts, with_score, refused, limit_hits;
    double score_sum;
    int64_t first_ms, last_ms;
} RowGroup;

void row_group_add(RowGroup *group, const CatalogRow *row);

enum { ROW_GROUPS_MAX = 250000 };

/* A zeroed set is empty. */
typedef struct RowGroups {
    RowGroup *items;
    size_t count;
    bool is_cut; /* There were over ROW_GROUPS_MAX, and the rest are left out. */
    uint32_t *slots;
    size_t capacity;
} RowGroups;

void row_groups_add(RowGroups *groups, uint64_t key, const CatalogRow *row);
/* Nothing can be added after either. */
void row_groups_sort_by_size(RowGroups *groups);
void row_groups_sort_by_time(RowGroups *groups);

static inline void row_groups_clear_at_exit(RowGroups *groups) {
    free(groups->items);
    free(groups->slots);
}
