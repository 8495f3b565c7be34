/* /v1/catalog: recent jobs, batches and sessions, searched, paged and summed up. */
#include <string.h>
#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "producer-cli/client/batch/spool.h"
#include "producer-cli/gateway/api/exchange.h"
#include "producer-cli/gateway/catalog/csv.h"
#include "producer-cli/gateway/catalog/figures.h"

#define FILTERS "batch session id q status cause flagged episode"
#define PAGING " offset limit save"

enum {
    PAGE_DEFAULT = 50,
    PAGE_MAX = 1000,
    SAVED_PER_TURN = 2000,
    PATIENCE_MS = 400,
    SAVE_PATIENCE_MS = 20000, /* A page can say that it is incomplete, and a file cannot. */
};

typedef struct CatalogQuery {
    Selection selection;
    PendingJobs pending; /* With --local. */
    RowText kind;        /* What a list has an item for. ROW_TEXTS stands for jobs. */
    RowOrder order;
    int64_t offset, limit;
    const char *save; /* "csv" or "jsonl": the whole list, as a file. */
    int percent_read;
} CatalogQuery;

static int read_count(const Exchange *exchange, const char *name, int64_t most, int64_t *value,
                      Error *error) {
    const char *text = exchange_query(exchange, name);
    return !text || (integer_parse(text, value, NULL) == 0 && *value >= 0 && *value <= most)
               ? 0
               : error_set(error, -EINVAL, "%s: must be a whole number from 0 to %lld", name,
                           (long long)most);
}

static int read_order(const char *text, RowOrder *order, Error *error) {
    static const char *const names[] = {"latest", "earliest", "wall", "cpu", "memory", "score"};
    for (*order = 0; *order < COUNT_OF(names); ++*order)
        if (text_equal(text ?: *names, names[*order]))
            return 0;
    return error_set(error, -EINVAL, "order: must be latest, earliest, wall, cpu, memory or score");
}

static int read_states(const char *text, uint32_t *states, Error *error) {
    AUTO(free) char *copy = text ? xstrdup(text) : NULL;
    for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
        StatusSet set = {0};
        if (text_equal(name, "pending"))
            *states |= 1U << ROW_PENDING;
        else if (status_set_parse(&set, (Strings){(const char *[]){name}, 1}, error) < 0)
            return error_wrap(error, -EINVAL, "status");
        *states |= set.bits & ((1U << ROW_PENDING) - 1);
    }
    return 0;
}

static int read_query(Exchange *exchange, CatalogQuery *query, Error *error) {
    Selection *selection = &query->selection;
    selection->batch = exchange_batch(exchange, exchange_query(exchange, "batch"));
    selection->session = exchange_query(exchange, "session");
    selection->id = exchange_query(exchange, "id");
    selection->cause = exchange_query(exchange, "cause");
    selection->search = exchange_query(exchange, "q");
    query->save = exchange_query(exchange, "save");
    if (query->save && !text_equal(query->save, "csv") && !text_equal(query->save, "jsonl"))
        return error_set(error, -EINVAL, "save: must be csv or jsonl");
    int r;
    if ((r = read_states(exchange_query(exchange, "status"), &selection->states, error)) < 0 ||
        (r = read_order(exchange_query(exchange, "order"), &query->order, error)) < 0 ||
        (r = read_count(exchange, "offset", INT32_MAX, &query->offset, error)) < 0)
        return r;
    return read_count(exchange, "limit", PAGE_MAX, &query->limit, error);
}

static void ask(Exchange *exchange, RowText kind, int (*work)(Exchange *exchange, Error *error),
                ExchangeStep *then) {
    const Backend *backend = exchange->backend;
    CatalogQuery *query = exchange->state = arena_alloc(exchange->arena, 1, sizeof *query);
    *query = (CatalogQuery){{exchange->tenant}, .kind = kind, .limit = PAGE_DEFAULT};
    Error error;
    if (!backend->follower) {
        http_refuse(exchange->http, 404, "this gateway keeps no catalog: its console-memory is 0");
    } else if (read_query(exchange, query, &error) < 0) {
        http_refuse(exchange->http, 400, "%s", error.text);
    } else if (exchange_flag(exchange, "flagged", &query->selection.flagged) &&
               exchange_flag(exchange, "episode", &query->selection.episodes)) {
        if (backend->local)
            query->pending = desk_list(exchange->gateway->desk, exchange->arena);
        exchange_work(exchange, backend->scans, work, then);
    }
}

/* If it succeeds, the catalog is locked and the selection is bound to it. */
static int open_catalog(const Exchange *exchange, Error *error) {
    CatalogQuery *query = exchange->state;
    query->percent_read = follower_catch_up(exchange->backend->follower,
                                            query->save ? SAVE_PATIENCE_MS : PATIENCE_MS, error);
    if (query->percent_read < 0)
        return query->percent_read;
    Catalog *catalog = follower_lock(exchange->backend->follower);
    if (exchange->backend->local)
        catalog_set_pending(catalog, query->pending);
    selection_bind(&query->selection, catalog);
    return 0;
}

/* Takes `json`. */
static int answer_and_close(Exchange *exchange, json_t *json) {
    const CatalogQuery *query = exchange->state;
    int64_t since_ms = query->selection.catalog->since_ms;
    json_object_set_new(json, "catalog",
                        json_pack("{si ss?}", "percent_read", query->percent_read, "since",
                                  since_ms ? time_text(since_ms).text : NULL));
    exchange->answer = json;
    follower_unlock(exchange->backend->follower);
    return 0;
}

/* Jobs are in `ranked`, and batches and sessions in `groups`. */
typedef struct CatalogList {
    const CatalogQuery *query;
    size_t count;
    Buffer ranked;
    RowGroups groups;
} CatalogList;

static void catalog_list_clear_at_exit(CatalogList *list) {
    buffer_clear(&list->ranked);
    row_groups_clear_at_exit(&list->groups);
}

static void fill_list(CatalogList *list, size_t wanted) {
    const CatalogQuery *query = list->query;
    if (query->kind == ROW_TEXTS) {
        list->count = selection_rank(&query->selection, query->order, wanted, &list->ranked);
        return;
    }
    size_t place = 0;
    for (const CatalogRow *row; (row = selection_next(&query->selection, &place));)
        if (row->words[query->kind])
            row_groups_add(&list->groups, row->words[query->kind], row);
    row_groups_sort_by_time(&list->groups);
    list->count = list->groups.count;
}

static json_t *item_of(const CatalogList *list, size_t index) {
    const Selection *selection = &list->query->selection;
    if (list->query->kind != ROW_TEXTS)
        return figures_of_group(selection, &list->groups.items[index], list->query->kind);
    size_t row = ((const RankedRow *)list->ranked.data)[index].index;
    return figures_of_row(selection, catalog_row(selection->catalog, row));
}

static int write_out(int fd, Buffer *text, Error *error) {
    int r = fd_write_all(fd, buffer_bytes(text));
    text->size = 0;
    return r < 0 ? error_set(error, -EIO, "cannot keep the list: %s", strerror(-r)) : 0;
}

/* Rows keep their numbers, so others can have turns at the catalog. Groups point into it. */
static int save_list(Exchange *exchange, const CatalogList *list, Error *error) {
    const CatalogQuery *query = list->query;
    Follower *follower = exchange->backend->follower;
    unsigned generation = query->selection.catalog->generation;
    int fd = exchange->http->body_fd = temporary_file(error);
    AUTO(buffer_clear) Buffer text = {0};
    int r = fd < 0 ? -EIO : 0;
    for (size_t i = 0; r == 0 && i < list->count; i++) {
        json_auto_t *item = item_of(list, i);
        if (text_equal(query->save, "jsonl")) {
            text_append_json(&text, item, 0);
            buffer_append(&text, "\n", 1);
        } else {
            if (i == 0)
                csv_append_names(&text, item);
            csv_append_values(&text, item);
        }
        if (query->kind != ROW_TEXTS || (i + 1) % SAVED_PER_TURN)
            continue;
        follower_unlock(follower);
        r = write_out(fd, &text, error);
        if (follower_lock(follower)->generation != generation)
            r = error_set(error, -EAGAIN, "old jobs were forgotten meanwhile; try again");
    }
    follower_unlock(follower);
    return r < 0 ? r : write_out(fd, &text, error);
}

static int make_list(Exchange *exchange, Error *error) {
    const CatalogQuery *query = exchange->state;
    int r = open_catalog(exchange, error);
    if (r < 0)
        return r;
    AUTO(catalog_list_clear) CatalogList list = {query};
    size_t end = (size_t)(query->offset + query->limit);
    fill_list(&list, query->save ? SIZE_MAX : end);
    if (query->save && (query->percent_read < 100 || list.groups.is_cut)) {
        follower_unlock(exchange->backend->follower);
        return list.groups.is_cut
                   ? error_set(error, -EMSGSIZE, "the list has over %d items; narrow it",
                               ROW_GROUPS_MAX)
                   : error_set(error, -EAGAIN, "the gateway is still reading records; try again");
    }
    if (query->save)
        return save_list(exchange, &list, error);
    json_t *items = json_array();
    for (size_t i = (size_t)query->offset; i < MIN(end, list.count); i++)
        json_array_append_new(items, item_of(&list, i));
    return answer_and_close(exchange, json_pack("{sI sb so}", "count", (json_int_t)list.count,
                                                "cut", list.groups.is_cut, "items", items));
}

static void send_list(Exchange *exchange) {
    const CatalogQuery *query = exchange->state;
    HttpRequest *http = exchange->http;
    if (!query->save) {
        exchange_answer(exchange, 200, exchange->answer);
        return;
    }
    uint64_t size = (uint64_t)lseek(http->body_fd, 0, SEEK_END);
    http_add_header(http, "Content-Disposition", "attachment");
    http_answer_file(
        http, text_equal(query->save, "csv") ? "text/csv; charset=utf-8" : "application/x-ndjson",
        fd_take(&http->body_fd), size);
}

static int make_summary(Exchange *exchange, Error *error) {
    const CatalogQuery *query = exchange->state;
    return open_catalog(exchange, error)
               ?: answer_and_close(exchange, figures_summary(&query->selection,
                                                             exchange_query(exchange, "by"),
                                                             clock_epoch_ms()));
}

static int make_throughput(Exchange *exchange, Error *error) {
    const CatalogQuery *query = exchange->state;
    return open_catalog(exchange, error)
               ?: answer_and_close(exchange,
                                   figures_throughput(&query->selection, clock_epoch_ms()));
}

static void list_jobs(Exchange *exchange) {
    ask(exchange, ROW_TEXTS, make_list, send_list);
}

static void list_batches(Exchange *exchange) {
    ask(exchange, ROW_BATCH, make_list, send_list);
}

static void list_sessions(Exchange *exchange) {
    ask(exchange, ROW_SESSION, make_list, send_list);
}

static void summarise(Exchange *exchange) {
    ask(exchange, ROW_TEXTS, make_summary, NULL);
}

static void show_throughput(Exchange *exchange) {
    ask(exchange, ROW_TEXTS, make_throughput, NULL);
}

const Route catalog_routes[] = {
    {"GET", "/v1/catalog/jobs", list_jobs, "A page of the recent jobs that match",
     FILTERS PAGING " order", NULL, "JobPage"},
    {"GET", "/v1/catalog/batches", list_batches, "The same jobs by batch, the latest first",
     FILTERS PAGING, NULL, "GroupPage"},
    {"GET", "/v1/catalog/sessions", list_sessions, "The same jobs by session, the latest first",
     FILTERS PAGING, NULL, "GroupPage"},
    {"GET", "/v1/catalog/summary", summarise, "Their progress, scores, failures, time and memory",
     FILTERS " by", NULL, "Figures"},
    {"GET", "/v1/catalog/throughput", show_throughput, "How many of them have ended lately",
     FILTERS, NULL, "Throughput"},
    {0},
};
