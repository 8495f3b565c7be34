#include "producer-cli/gateway/catalog/catalog.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "producer-cli/client/report/cause.h"

enum {
    PROGRAM_MAX_BYTES = 120,
    LABEL_MAX_BYTES = 256,
    TABLE_BYTES_PER_ENTRY = 32,
    PART_BYTES = 1024,
    TIME_SAMPLES = 1001,
    CLOCK_SKEW_MAX_MS = 3600 * 1000,
};

/* A row with its texts spelt out. */
typedef struct CatalogEntry {
    CatalogRow row;
    const char *texts[ROW_TEXTS];
    Pairs labels;
} CatalogEntry;

Word catalog_word(const Catalog *catalog, const char *text) {
    const IdEntry *entry = id_table_find(&catalog->words, text);
    return entry ? entry->mark : 0;
}

static Word intern(Catalog *catalog, const char *text) {
    if (!text)
        return 0;
    bool added;
    IdEntry *entry = id_table_add(&catalog->words, text, &added);
    if (added) {
        const char *kept = arena_text(&catalog->arena, text);
        buffer_append(&catalog->texts, (const void *)&kept, sizeof kept);
        entry->mark = (Word)catalog->words.count;
    }
    return entry->mark;
}

static char *job_key(Word batch, const char *id) {
    return xasprintf("%u:%s", batch, id);
}

static CatalogRow *counting_row(const Catalog *catalog, const char *batch, const char *id) {
    Word word = catalog_word(catalog, batch);
    AUTO(free) char *key = job_key(word, id);
    const IdEntry *entry = word || !batch ? id_table_find(&catalog->jobs, key) : NULL;
    return entry ? catalog_row(catalog, entry->mark) : NULL;
}

bool catalog_has_verdict(const Catalog *catalog, const char *batch, const char *id) {
    const CatalogRow *row = counting_row(catalog, batch, id);
    return row && row_has_verdict(row);
}

static bool outranks(const CatalogRow *row, const CatalogRow *old) {
    if (row->is_replaced || row_has_verdict(old))
        return false;
    if (row->state == ROW_PENDING)
        return old->is_replaced || row->submitted_ms > old->submitted_ms;
    return old->state == ROW_PENDING || row_has_verdict(row) ||
           row->submitted_ms >= old->submitted_ms;
}

static void insert(Catalog *catalog, const CatalogEntry *entry) {
    CatalogRow row = entry->row;
    if (catalog->since_ms && row_last_ms(&row) <= catalog->since_ms)
        return;
    for (size_t i = 0; i < ROW_TEXTS; i++)
        row.words[i] = intern(catalog, entry->texts[i]);
    AUTO(free) char *key = job_key(row.words[ROW_BATCH], row.id);
    const IdEntry *known = id_table_find(&catalog->jobs, key);
    CatalogRow *old = known ? catalog_row(catalog, known->mark) : NULL;
    row.is_replaced |= old && !outranks(&row, old);
    if (row.is_replaced && row.state == ROW_PENDING)
        return;
    row.id = old ? old->id : arena_text(&catalog->arena, row.id);
    row.first_label = (uint32_t)(catalog->labels.size / sizeof(RowLabel));
    row.label_count = (uint8_t)MIN(entry->labels.count, JOB_MAX_LABELS);
    FOR_EACH (pair, entry->labels) {
        RowLabel label = {intern(catalog, pair->name), intern(catalog, pair->value)};
        buffer_append(&catalog->labels, &label, sizeof label);
    }
    if (old && !row.is_replaced && old->state == ROW_PENDING) {
        *old = row;
        return;
    }
    if (old && !row.is_replaced)
        old->is_replaced = true;
    if (!row.is_replaced)
        id_table_add(&catalog->jobs, key, NULL)->mark = (uint32_t)catalog_count(catalog);
    buffer_append(&catalog->rows, &row, sizeof row);
}

void catalog_clear(Catalog *catalog) {
    arena_clear(&catalog->arena);
    buffer_clear(&catalog->rows);
    buffer_clear(&catalog->labels);
    buffer_clear(&catalog->texts);
    id_table_clear(&catalog->words);
    id_table_clear(&catalog->jobs);
    json_decref(catalog->manifests);
    *catalog = (Catalog){catalog->max_bytes, .generation = catalog->generation + 1};
}

void catalog_add_part(Catalog *catalog, const char *batch, const char *first_id, json_t *part,
                      int64_t time_ms) {
    if (catalog->since_ms && time_ms <= catalog->since_ms)
        return;
    catalog->manifests = catalog->manifests ?: json_object();
    if (!catalog_parts(catalog, batch))
        json_object_set_new_nocheck(catalog->manifests, batch, json_object());
    json_t *parts = catalog_parts(catalog, batch);
    catalog->manifest_bytes += json_object_get(parts, first_id) ? 0 : PART_BYTES;
    json_object_set_new_nocheck(
        parts, first_id,
        json_pack("{sI sb sI}", "count", json_integer_value(json_object_get(part, "count")), "sent",
                  !json_is_false(json_object_get(part, "sent")), "time_ms", (json_int_t)time_ms));
}

json_t *catalog_parts(const Catalog *catalog, const char *batch) {
    return batch ? json_object_get(catalog->manifests, batch) : NULL;
}

static void copy_row(Catalog *to, const Catalog *from, const CatalogRow *row) {
    Pair labels[JOB_MAX_LABELS];
    CatalogEntry entry = {*row, .labels = {labels, row->label_count}};
    for (size_t i = 0; i < ROW_TEXTS; i++)
        entry.texts[i] = catalog_text(from, row->words[i]);
    for (size_t i = 0; i < row->label_count; i++) {
        RowLabel label = catalog_label(from, row, i);
        labels[i] = (Pair){catalog_text(from, label.name), catalog_text(from, label.value)};
    }
    insert(to, &entry);
}

void catalog_forget_until(Catalog *catalog, int64_t time_ms) {
    Catalog kept = {catalog->max_bytes, MAX(time_ms, catalog->since_ms), catalog->generation + 1};
    for (size_t i = 0; i < catalog_count(catalog); i++)
        copy_row(&kept, catalog, catalog_row(catalog, i));
    const char *batch, *first_id;
    json_t *parts, *part;
    json_object_foreach (catalog->manifests, batch, parts)
        json_object_foreach (parts, first_id, part)
            catalog_add_part(&kept, batch, first_id, part,
                             json_integer_value(json_object_get(part, "time_ms")));
    catalog_clear(catalog);
    *catalog = kept;
}

static int by_time(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

/* The copy of the newer half has to fit beside the whole. */
static void keep_within_bounds(Catalog *catalog) {
    size_t bytes = catalog->arena.size + catalog->rows.size + catalog->labels.size +
                   catalog->texts.size + catalog->manifest_bytes +
                   (catalog->words.count + catalog->jobs.count) * TABLE_BYTES_PER_ENTRY;
    size_t count = catalog_count(catalog);
    if (bytes <= catalog->max_bytes / 3 * 2 || count == 0)
        return;
    int64_t times[TIME_SAMPLES];
    for (size_t i = 0; i < TIME_SAMPLES; i++)
        times[i] = row_last_ms(catalog_row(catalog, i * count / TIME_SAMPLES));
    qsort(times, TIME_SAMPLES, sizeof *times, by_time);
    catalog_forget_until(catalog, MAX(times[TIME_SAMPLES / 2], 1));
}

/* At most so many bytes, as UTF-8 on one line. */
static const char *start_of(Bytes text, size_t max_bytes, Arena *arena) {
    AUTO(buffer_clear) Buffer valid = {0};
    utf8_append_lossy(&valid, (Bytes){text.data, MIN(text.size, max_bytes + 4)});
    for (size_t i = 0; i < valid.size; i++)
        if (!valid.data[i] || valid.data[i] == '\n')
            valid.data[i] = ' ';
    Bytes kept = {buffer_bytes(&valid).data, MIN(valid.size, max_bytes)};
    return arena_printf(arena, "%.*s%s", (int)utf8_valid_prefix(kept), kept.data,
                        valid.size > max_bytes ? "…" : "");
}

static const char *program_of(const Job *job, Arena *arena) {
    AUTO(buffer_clear) Buffer text = {0};
    if (job->language)
        buffer_printf(&text, "%s%s", job->language, job->session && job->code.size ? ": " : "");
    if (job->session && job->code.size)
        buffer_append(&text, job->code.data, MIN(job->code.size, PROGRAM_MAX_BYTES));
    for (size_t i = 0; i < job->argv.count && (job->session || i == 0); i++)
        if (text.size <= PROGRAM_MAX_BYTES)
            buffer_printf(&text, "%s%.*s", i ? " " : "", PROGRAM_MAX_BYTES + 4, job->argv.items[i]);
    return text.size ? start_of(buffer_bytes(&text), PROGRAM_MAX_BYTES, arena) : NULL;
}

PendingJob pending_job_of(const Job *job, Arena *arena) {
    return (PendingJob){job->batch, job->id, job->session, program_of(job, arena),
                        .is_episode = job->episode != NULL};
}

/* A sender's clock can be anywhere, and a time far ahead would never be forgotten. */
void catalog_add_pending(Catalog *catalog, const PendingJob *job) {
    if (job->submitted_ms > clock_epoch_ms() + CLOCK_SKEW_MAX_MS)
        return;
    CatalogRow row = {job->id, job->submitted_ms, .score = NAN, .state = ROW_PENDING,
                      .is_episode = job->is_episode};
    insert(catalog, &(CatalogEntry){row, {job->batch, job->session, job->program}});
    keep_within_bounds(catalog);
}

void catalog_set_pending(Catalog *catalog, PendingJobs jobs) {
    for (size_t i = 0; i < catalog_count(catalog); i++)
        catalog_row(catalog, i)->is_replaced |= catalog_row(catalog, i)->state == ROW_PENDING;
    FOR_EACH (job, jobs)
        catalog_add_pending(catalog, job);
}

static uint32_t clamped(int64_t value) {
    return (uint32_t)MAX(MIN(value, UINT32_MAX), 0);
}

/* A long value is cut, and its hash keeps it apart from others that start alike. */
static const char *label_text(const char *text, Arena *arena) {
    return strlen(text) <= LABEL_MAX_BYTES
               ? text
               : arena_printf(arena, "%s%016llx", start_of(bytes_of(text), LABEL_MAX_BYTES, arena),
                              (unsigned long long)id_mark_of(text));
}

static CatalogRow row_of(const Audit *audit) {
    const Result *result = audit->result;
    const RunResult *run = &result->run;
    CatalogRow row = {
        .id = result->id,
        .submitted_ms = long_or(audit->submitted_ms, audit->finished_ms.value),
        .started_ms = audit->started_ms.value,
        .ended_ms = MAX(audit->finished_ms.value, 1),
        .score = run->score.set ? run->score.value : NAN,
        .wall_ms = clamped(run->wall_ms),
        .cpu_ms = clamped(run->cpu_ms),
        .memory_kib = clamped(run->peak_memory_bytes / KIB),
        .longest_ms = result->cases.count ? 0 : clamped(run->wall_ms),
        .timeout_ms = clamped(audit->limits.timeout_ms.value),
        .memory_limit_kib = clamped(audit->limits.memory_bytes.value / KIB),
        .state = (uint8_t)run->status,
        .is_episode = audit->job && audit->job->episode,
        .is_replaced = text_equal(run->reason, "id_conflict"),
    };
    FOR_EACH (test, result->cases)
        row.longest_ms = MAX(row.longest_ms, clamped(test->wall_ms));
    FOR_EACH (connection, result->connections)
        row.refused += !connection->allowed;
    return row;
}

void catalog_add_audit(Catalog *catalog, const Audit *audit) {
    const Result *result = audit->result;
    if (!result->id || result->duplicate)
        return;
    AUTO(arena_clear) Arena arena = {0};
    AUTO(buffer_clear) Buffer limits = {0};
    FOR_EACH (limit, result->run.limits_hit)
        buffer_printf(&limits, "%s%s", limits.size ? ", " : "", *limit);
    FailureCause cause =
        result->run.status == STATUS_OK ? (FailureCause){0} : failure_cause_of(result);
    CatalogEntry entry = {
        row_of(audit),
        {result->batch, result->session, audit->job ? program_of(audit->job, &arena) : NULL,
         cause.name[0] ? cause.name : NULL, cause.example[0] ? cause.example : NULL, limits.data},
    };
    FOR_EACH (label, result->labels) {
        Pair kept = {label_text(label->name, &arena), label_text(label->value, &arena)};
        *LIST_ADD(&arena, &entry.labels) = kept;
    }
    insert(catalog, &entry);
    keep_within_bounds(catalog);
}
