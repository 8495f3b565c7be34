#include "producer-cli/gateway/catalog/figures.h"

#include <math.h>
#include <sys/param.h>

#include "common/base/text.h"
#include "producer-cli/client/cluster/manifest.h"
#include "producer-cli/client/report/summary.h"

enum {
    FAILURES_SHOWN = 100,
    LIMITS_SHOWN = 3,
    LABELS_SHOWN = 32,
    CELLS_SHOWN = 3000,
    CELL_BITS = 2, /* A cell of the plot is a quarter of an octave each way. */
    STEP_MS = 10000,
    STEPS = 60,
    RATE_WINDOW_MS = 30000,
};

static json_t *time_json(int64_t epoch_ms) {
    return epoch_ms > 0 ? json_string(time_text(epoch_ms).text) : json_null();
}

static json_t *ratio_json(double sum, double count) {
    return (count > 0 ? json_real(sum / count) : NULL) ?: json_null();
}

static json_t *used_json(const CatalogRow *row, int64_t amount) {
    return row->state == ROW_PENDING ? json_null() : json_integer(amount);
}

json_t *figures_of_row(const Selection *selection, const CatalogRow *row) {
    const Catalog *catalog = selection->catalog;
    json_t *labels = json_object();
    for (size_t i = 0; i < row->label_count; i++) {
        RowLabel label = catalog_label(catalog, row, i);
        json_object_set_new(labels, catalog_text(catalog, label.name),
                            json_string(catalog_text(catalog, label.value)));
    }
    const char *texts[ROW_TEXTS];
    for (RowText i = 0; i < ROW_TEXTS; i++)
        texts[i] = selection_text(selection, row, i);
    return json_pack(
        "{ss ss? ss? ss ss? ss? so so so so ss? sI ss? sb sb so so so so}", "id", row->id, "batch",
        texts[ROW_BATCH], "session", texts[ROW_SESSION], "status", row_state_name(row->state),
        "cause", texts[ROW_CAUSE], "detail", texts[ROW_DETAIL], "score", ratio_json(row->score, 1),
        "wall_ms", used_json(row, row->wall_ms), "cpu_ms", used_json(row, row->cpu_ms),
        "peak_memory_bytes", used_json(row, (int64_t)row->memory_kib * KIB), "limits_hit",
        texts[ROW_LIMITS_HIT], "refused", (json_int_t)row->refused, "program", texts[ROW_PROGRAM],
        "episode", row->is_episode, "replaced", row->is_replaced, "submitted",
        time_json(row->submitted_ms), "started", time_json(row->started_ms), "ended",
        time_json(row->ended_ms), "labels", labels);
}

/* A manifest speaks of a whole batch, and so says nothing of a part that a filter picks. */
static Manifest manifest_of(const Selection *selection, const char *batch) {
    bool is_whole = !selection->session && !selection->id && !selection->cause &&
                    !selection->search && !selection->states && !selection->flagged &&
                    !selection->episodes;
    return (Manifest){is_whole ? catalog_parts(selection->catalog, batch) : NULL};
}

static json_t *sums_json(const RowGroup *group, Manifest manifest) {
    json_t *counts = json_object();
    for (unsigned state = 0; state < ROW_PENDING; state++)
        if (group->counts[state])
            json_object_set_new(counts, status_name(state), json_integer(group->counts[state]));
    json_int_t done = group->jobs - group->counts[ROW_PENDING];
    json_int_t total = group->jobs + (json_int_t)manifest_unsent(&manifest, group->jobs);
    return json_pack("{sI sI sb sI sI so sI sI so so so}", "total", total, "done", done, "finished",
                     done == total && !manifest_is_open(&manifest), "verdicts",
                     (json_int_t)group->verdicts, "passed", (json_int_t)group->counts[STATUS_OK],
                     "mean_score", ratio_json(group->score_sum, group->with_score), "limit_hits",
                     (json_int_t)group->limit_hits, "refused", (json_int_t)group->refused, "first",
                     time_json(group->first_ms), "last", time_json(group->last_ms), "counts",
                     counts);
}

json_t *figures_of_group(const Selection *selection, const RowGroup *group, RowText kind) {
    const char *stored = catalog_text(selection->catalog, group->sample->words[ROW_BATCH]);
    json_t *json = json_pack("{ss}", kind == ROW_BATCH ? "batch" : "session",
                             selection_text(selection, group->sample, kind));
    json_object_update_new(
        json, sums_json(group, manifest_of(selection, kind == ROW_BATCH ? stored : NULL)));
    return json;
}

typedef struct Pace {
    int64_t now_ms;
    int64_t first_ms; /* When the first of the recent jobs began. */
    uint32_t recent;
} Pace;

static void pace_add(Pace *pace, const CatalogRow *row) {
    if (row->ended_ms <= pace->now_ms - RATE_WINDOW_MS)
        return;
    pace->recent++;
    pace->first_ms = MIN(pace->first_ms, row->started_ms ?: row->ended_ms);
}

static double pace_per_second(const Pace *pace) {
    int64_t span_ms = MIN(pace->now_ms - pace->first_ms, RATE_WINDOW_MS);
    return pace->recent * 1000.0 / (double)MAX(span_ms, 1000);
}

json_t *figures_throughput(const Selection *selection, int64_t now_ms) {
    uint32_t ended[STEPS] = {0}, passed[STEPS] = {0};
    int64_t start_ms = (now_ms / STEP_MS + 1 - STEPS) * STEP_MS;
    Pace pace = {now_ms, now_ms};
    size_t place = 0;
    for (const CatalogRow *row; (row = selection_next(selection, &place));) {
        if (row->ended_ms < start_ms)
            continue;
        int64_t step = MIN((row->ended_ms - start_ms) / STEP_MS, STEPS - 1);
        ended[step]++;
        passed[step] += row->state == STATUS_OK;
        pace_add(&pace, row);
    }
    json_t *steps = json_array();
    for (int64_t i = 0; i < STEPS; i++)
        json_array_append_new(
            steps, json_pack("{so sI sI}", "start", time_json(start_ms + i * STEP_MS), "ended",
                             (json_int_t)ended[i], "passed", (json_int_t)passed[i]));
    return json_pack("{sf si so}", "per_second", pace_per_second(&pace), "step_ms", STEP_MS,
                     "steps", steps);
}

/* The ways in which a summary groups its rows. */
enum { FAILURES, CELLS, TIMEOUTS, MEMORY_LIMITS, LABEL_NAMES, LABEL_VALUES, GROUPINGS };

static uint64_t cell_of(uint32_t amount) {
    unsigned octave = 31 - (unsigned)__builtin_clz(amount | 1);
    return octave << CELL_BITS |
           (((uint64_t)amount << CELL_BITS >> octave) & ((1 << CELL_BITS) - 1));
}

static void add_to_groupings(RowGroups *groups, const Catalog *catalog, const CatalogRow *row,
                             Word label) {
    if (row->state != STATUS_OK)
        row_groups_add(&groups[FAILURES], (uint64_t)row->words[ROW_CAUSE] << 8 | row->state, row);
    if (!row_has_verdict(row))
        return;
    for (size_t i = 0; i < row->label_count; i++) {
        RowLabel own = catalog_label(catalog, row, i);
        row_groups_add(&groups[LABEL_NAMES], own.name, row);
        if (own.name == label)
            row_groups_add(&groups[LABEL_VALUES], own.value, row);
    }
    if (row->state == STATUS_BUILD_FAILED || row->is_episode)
        return;
    row_groups_add(&groups[CELLS],
                   cell_of(row->longest_ms) << 16 | cell_of(row->memory_kib) << 8 | row->state,
                   row);
    row_groups_add(&groups[TIMEOUTS], row->timeout_ms, row);
    row_groups_add(&groups[MEMORY_LIMITS], (uint64_t)row->memory_limit_kib * KIB, row);
}

static json_t *grouping_item(const Selection *selection, int grouping, const RowGroup *group) {
    const CatalogRow *row = group->sample;
    if (grouping == FAILURES)
        return json_pack("{ss ss? sI ss?}", "status", status_name(row->state), "cause",
                         selection_text(selection, row, ROW_CAUSE), "count",
                         (json_int_t)group->jobs, "example",
                         selection_text(selection, row, ROW_DETAIL));
    if (grouping == CELLS)
        return json_pack("{sI sI ss sI ss ss?}", "wall_ms", (json_int_t)row->longest_ms,
                         "peak_memory_bytes", (json_int_t)row->memory_kib * KIB, "status",
                         status_name(row->state), "count", (json_int_t)group->jobs, "id", row->id,
                         "batch", selection_text(selection, row, ROW_BATCH));
    return grouping == LABEL_NAMES ? json_string(catalog_text(selection->catalog, (Word)group->key))
                                   : json_integer((json_int_t)group->key);
}

static json_t *largest_of(const Selection *selection, RowGroups *groups, int grouping,
                          size_t most) {
    json_t *list = json_array();
    row_groups_sort_by_size(&groups[grouping]);
    for (size_t i = 0; i < MIN(groups[grouping].count, most); i++)
        json_array_append_new(list, grouping_item(selection, grouping, &groups[grouping].items[i]));
    return list;
}

/* As in a Summary, a k that some group has too few verdicts for is left out. */
static json_t *pass_at_k_json(const RowGroups *groups) {
    json_t *json = json_object();
    const int ks[] = {1, 5, 10, 100};
    for (size_t i = 0; i < COUNT_OF(ks) && groups->count && !groups->is_cut; i++) {
        double sum = 0;
        FOR_EACH (group, *groups)
            sum += group->jobs < (uint32_t)ks[i]
                       ? NAN
                       : pass_at_k(group->jobs, group->counts[STATUS_OK], ks[i]);
        AUTO(free) char *name = xasprintf("%d", ks[i]);
        if (!isnan(sum))
            json_object_set_new(json, name, json_real(sum / (double)groups->count));
    }
    return json;
}

json_t *figures_summary(const Selection *selection, const char *label, int64_t now_ms) {
    RowGroup all = {0};
    RowGroups groups[GROUPINGS] = {0};
    Pace pace = {now_ms, now_ms};
    Word label_word = catalog_word(selection->catalog, label);
    size_t place = 0;
    for (const CatalogRow *row; (row = selection_next(selection, &place));) {
        row_group_add(&all, row);
        pace_add(&pace, row);
        if (row->state != ROW_PENDING)
            add_to_groupings(groups, selection->catalog, row, label_word);
    }
    json_t *json = sums_json(&all, manifest_of(selection, selection->batch));
    json_int_t left = json_integer_value(json_object_get(json, "total")) -
                      json_integer_value(json_object_get(json, "done"));
    json_object_update_new(
        json,
        json_pack("{sf so sI so so so so so ss? sI so}", "per_second", pace_per_second(&pace),
                  "seconds_left", ratio_json((double)left, pace_per_second(&pace)), "causes",
                  (json_int_t)groups[FAILURES].count, "failures",
                  largest_of(selection, groups, FAILURES, FAILURES_SHOWN), "usage",
                  largest_of(selection, groups, CELLS, CELLS_SHOWN), "timeouts_ms",
                  largest_of(selection, groups, TIMEOUTS, LIMITS_SHOWN), "memory_limits_bytes",
                  largest_of(selection, groups, MEMORY_LIMITS, LIMITS_SHOWN), "labels",
                  largest_of(selection, groups, LABEL_NAMES, LABELS_SHOWN), "by", label, "groups",
                  (json_int_t)groups[LABEL_VALUES].count, "pass_at_k",
                  pass_at_k_json(&groups[LABEL_VALUES])));
    for (size_t i = 0; i < GROUPINGS; i++)
        row_groups_clear_at_exit(&groups[i]);
    return json;
}
