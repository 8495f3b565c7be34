/*
 * A row of about 170 bytes for each recent job, so that a list or a figure is one pass over an
 * array. Texts that jobs share are kept once, as words. It does no I/O and has no lock.
 */
#pragma once

#include "common/model/audit.h"
#include "producer-cli/client/batch/id_table.h"

/* A row's state is a Status, or this. */
enum { ROW_PENDING = STATUS_COUNT, ROW_STATES };

/* 0 stands for no text. */
typedef uint32_t Word;

typedef enum RowText {
    ROW_BATCH,
    ROW_SESSION,
    ROW_PROGRAM, /* The language or command; in a session, the start of what it ran. */
    ROW_CAUSE,
    ROW_DETAIL,
    ROW_LIMITS_HIT,
    ROW_TEXTS,
} RowText;

typedef struct CatalogRow {
    const char *id;
    int64_t submitted_ms, started_ms, ended_ms; /* 0 for what has not happened. */
    double score;                               /* NaN for none. */
    Word words[ROW_TEXTS];
    uint32_t first_label;
    uint32_t wall_ms, cpu_ms, memory_kib;
    uint32_t longest_ms; /* Of one run, since the timeout is for each case. */
    uint32_t timeout_ms, memory_limit_kib;
    uint32_t refused; /* Connections. */
    uint8_t state;
    uint8_t label_count;
    bool is_episode;
    bool is_replaced; /* Another row counts for this job. */
} CatalogRow;

typedef struct RowLabel {
    Word name, value;
} RowLabel;

/* Set `max_bytes` and zero the rest. Over that size, the older half of the jobs is forgotten. */
typedef struct Catalog {
    size_t max_bytes;
    int64_t since_ms;    /* Jobs that ended by then are not here. 0 if all are. */
    unsigned generation; /* Changes when rows and words are renumbered. */
    Arena arena;
    Buffer rows, labels, texts;
    IdTable words; /* `mark` is the word. */
    IdTable jobs;  /* `mark` is the row that counts. */
    json_t *manifests;
    size_t manifest_bytes;
} Catalog;

/* A job that has no result yet. */
typedef struct PendingJob {
    const char *batch, *id, *session, *program;
    int64_t submitted_ms;
    bool is_episode;
} PendingJob;

typedef LIST(PendingJob) PendingJobs;

/* Borrows from `job`. */
PendingJob pending_job_of(const Job *job, Arena *arena);

/* In any order. As everywhere, a job's first verdict counts, or else its last record's result. */
void catalog_add_audit(Catalog *catalog, const Audit *audit);
void catalog_add_pending(Catalog *catalog, const PendingJob *job);
/* Where no topic tells of jobs before they end: these are pending, and no others. */
void catalog_set_pending(Catalog *catalog, PendingJobs jobs);
bool catalog_has_verdict(const Catalog *catalog, const char *batch, const char *id);

void catalog_add_part(Catalog *catalog, const char *batch, const char *first_id, json_t *part,
                      int64_t time_ms);
/* The parts of a batch's manifest, or NULL. */
json_t *catalog_parts(const Catalog *catalog, const char *batch);

/* 0 for a text that no row has. */
Word catalog_word(const Catalog *catalog, const char *text);
void catalog_forget_until(Catalog *catalog, int64_t time_ms);
void catalog_clear(Catalog *catalog);

static inline size_t catalog_count(const Catalog *catalog) {
    return catalog->rows.size / sizeof(CatalogRow);
}

static inline CatalogRow *catalog_row(const Catalog *catalog, size_t index) {
    return (CatalogRow *)catalog->rows.data + index;
}

static inline const char *catalog_text(const Catalog *catalog, Word word) {
    return word ? ((const char **)catalog->texts.data)[word - 1] : NULL;
}

static inline RowLabel catalog_label(const Catalog *catalog, const CatalogRow *row, size_t index) {
    return ((const RowLabel *)catalog->labels.data)[row->first_label + index];
}

static inline const char *row_state_name(unsigned state) {
    return state == ROW_PENDING ? "pending" : status_name(state);
}

static inline bool row_has_verdict(const CatalogRow *row) {
    return row->state != ROW_PENDING && status_is_verdict(row->state);
}

/* The latest thing known of it. */
static inline int64_t row_last_ms(const CatalogRow *row) {
    return row->ended_ms ?: row->submitted_ms;
}
