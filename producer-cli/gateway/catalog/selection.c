#include "producer-cli/gateway/catalog/selection.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

enum { RANK_SLACK = 1024, GROUPS_FIRST = 16, SCORE_STEPS = 1000000000 };

void selection_bind(Selection *selection, const Catalog *catalog) {
    const char *texts[ROW_TEXTS] = {selection->batch,
                                    selection->session, [ROW_CAUSE] = selection->cause};
    selection->catalog = catalog;
    selection->is_empty = false;
    for (size_t i = 0; i < ROW_TEXTS; i++) {
        selection->wanted[i] = catalog_word(catalog, texts[i]);
        selection->is_empty |= texts[i] && !selection->wanted[i];
    }
}

const char *selection_text(const Selection *selection, const CatalogRow *row, RowText which) {
    const char *text = catalog_text(selection->catalog, row->words[which]);
    return which == ROW_BATCH ? tenant_own_batch(selection->tenant, text) : text;
}

static bool has_part(const char *text, const char *part) {
    return text && strcasestr(text, part);
}

static bool selects(const Selection *selection, const CatalogRow *row) {
    /* A session's record is all that it asked for, and a batch has one row for each job. */
    if (row->is_replaced && (!selection->session || row->state == ROW_PENDING))
        return false;
    for (size_t i = 0; i < ROW_TEXTS; i++)
        if (selection->wanted[i] && selection->wanted[i] != row->words[i])
            return false;
    const char *search = selection->search;
    return (!selection->states || selection->states >> row->state & 1) &&
           (!selection->flagged || row->refused || row->words[ROW_LIMITS_HIT]) &&
           (!selection->episodes || row->is_episode) &&
           (!selection->tenant || selection->batch || selection_text(selection, row, ROW_BATCH)) &&
           (!selection->id || strcmp(selection->id, row->id) == 0) &&
           (!search || has_part(row->id, search) ||
            has_part(selection_text(selection, row, ROW_BATCH), search) ||
            has_part(selection_text(selection, row, ROW_SESSION), search));
}

const CatalogRow *selection_next(const Selection *selection, size_t *place) {
    size_t count = selection->is_empty ? 0 : catalog_count(selection->catalog);
    while (*place < count) {
        const CatalogRow *row = catalog_row(selection->catalog, count - ++*place);
        if (selects(selection, row))
            return row;
    }
    return NULL;
}

/* The lowest comes first. */
static int64_t rank_of(const CatalogRow *row, RowOrder order) {
    switch (order) {
    case BY_LATEST: /* A backlog would otherwise hide every result. */
        return row->ended_ms ? -row->ended_ms : MAX(row->submitted_ms, 0);
    case BY_EARLIEST:
        return row->started_ms ?: row->submitted_ms;
    case BY_WALL:
        return -(int64_t)row->wall_ms;
    case BY_CPU:
        return -(int64_t)row->cpu_ms;
    case BY_MEMORY:
        return -(int64_t)row->memory_kib;
    case BY_SCORE:
        break;
    }
    return row->score >= 0 && row->score <= 1 ? (int64_t)(row->score * SCORE_STEPS) : INT64_MAX;
}

static int by_rank(const void *a, const void *b) {
    const RankedRow *first = a, *second = b;
    if (first->rank != second->rank)
        return first->rank < second->rank ? -1 : 1;
    return (first->index > second->index) - (first->index < second->index);
}

/* Whenever enough have gathered, the best are kept, and they set the bar for the rest. */
size_t selection_rank(const Selection *selection, RowOrder order, size_t wanted, Buffer *ranked) {
    wanted = MIN(wanted, catalog_count(selection->catalog));
    RankedRow bar = {INT64_MAX, SIZE_MAX};
    size_t matches = 0, place = 0;
    for (const CatalogRow *row; (row = selection_next(selection, &place)); matches++) {
        RankedRow next = {rank_of(row, order), catalog_count(selection->catalog) - place};
        if (by_rank(&next, &bar) < 0)
            buffer_append(ranked, &next, sizeof next);
        if (ranked->size / sizeof next < 2 * wanted + RANK_SLACK)
            continue;
        qsort(ranked->data, ranked->size / sizeof next, sizeof next, by_rank);
        bar = ((RankedRow *)ranked->data)[wanted];
        ranked->size = wanted * sizeof next;
    }
    if (ranked->size)
        qsort(ranked->data, ranked->size / sizeof bar, sizeof bar, by_rank);
    return matches;
}

void row_group_add(RowGroup *group, const CatalogRow *row) {
    if (group->jobs++ == 0) {
        group->sample = row;
        group->first_ms = row->submitted_ms;
    }
    group->counts[row->state]++;
    group->verdicts += row_has_verdict(row);
    group->refused += row->refused;
    group->limit_hits += row->words[ROW_LIMITS_HIT] != 0;
    if (isfinite(row->score)) {
        group->with_score++;
        group->score_sum += row->score;
    }
    group->first_ms = MIN(group->first_ms, row->submitted_ms);
    group->last_ms = MAX(group->last_ms, row_last_ms(row));
}

/* The slot that has the key's position plus one, or else the free one where that belongs. */
static uint32_t *slot_for(const RowGroups *groups, uint64_t key) {
    for (size_t i = key * UINT64_C(0x9e3779b97f4a7c15) >> 40;; i++) {
        uint32_t *slot = &groups->slots[i & (2 * groups->capacity - 1)];
        if (!*slot || groups->items[*slot - 1].key == key)
            return slot;
    }
}

static void grow(RowGroups *groups) {
    groups->capacity = MAX(2 * groups->capacity, GROUPS_FIRST);
    groups->items = xrealloc(groups->items, groups->capacity, sizeof *groups->items);
    free(groups->slots);
    groups->slots = xcalloc(2 * groups->capacity, sizeof *groups->slots);
    for (uint32_t i = 0; i < groups->count; i++)
        *slot_for(groups, groups->items[i].key) = i + 1;
}

void row_groups_add(RowGroups *groups, uint64_t key, const CatalogRow *row) {
    if (groups->count == groups->capacity)
        grow(groups);
    uint32_t *slot = slot_for(groups, key);
    if (!*slot && groups->count == ROW_GROUPS_MAX) {
        groups->is_cut = true;
        return;
    }
    if (!*slot) {
        groups->items[groups->count++] = (RowGroup){key};
        *slot = (uint32_t)groups->count;
    }
    row_group_add(&groups->items[*slot - 1], row);
}

static int largest_first(const void *a, const void *b) {
    const RowGroup *first = a, *second = b;
    return by_rank(&(RankedRow){second->jobs, first->key}, &(RankedRow){first->jobs, second->key});
}

static int latest_first(const void *a, const void *b) {
    const RowGroup *first = a, *second = b;
    return by_rank(&(RankedRow){second->last_ms, first->key},
                   &(RankedRow){first->last_ms, second->key});
}

void row_groups_sort_by_size(RowGroups *groups) {
    if (groups->count)
        qsort(groups->items, groups->count, sizeof *groups->items, largest_first);
}

void row_groups_sort_by_time(RowGroups *groups) {
    if (groups->count)
        qsort(groups->items, groups->count, sizeof *groups->items, latest_first);
}
