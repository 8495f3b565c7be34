/* /v1/audit: audit records by batch, session or id. */
#include "common/avro/codec.h"
#include "producer-cli/gateway/api/feed.h"
#include "producer-cli/gateway/core/grants.h"

typedef struct AuditQuery {
    Exchange *exchange;
    const char *batch; /* As stored. */
    Feed feed;
} AuditQuery;

static int take(Audit *audit, void *context, Error *error) {
    AuditQuery *query = context;
    const Tenant *tenant = query->feed.tenant;
    if (tenant && !tenant_own_batch(tenant, audit->result->batch))
        return 0;
    int r =
        grants_add_all(query->exchange->backend->store, tenant, audit->result, audit->job, error);
    return r < 0 ? r : feed_audit(&query->feed, audit, error);
}

static int scan(Exchange *exchange, Error *error) {
    AuditQuery *query = exchange->state;
    AuditFilter filter = {.id = exchange_query(exchange, "id"),
                          .session = exchange_query(exchange, "session")};
    History history;
    int r = archive_borrow(exchange->backend->archive, query->batch, &history, error);
    if (r == 0 && (r = history_load_manifest(&history, error)) == 0)
        r = history_each_audit(&history, filter, take, query, error);
    archive_give_back(exchange->backend->archive, &history);
    return r < 0 ? -EIO : 0;
}

static void list(Exchange *exchange) {
    AuditQuery *query = exchange->state = arena_alloc(exchange->arena, 1, sizeof *query);
    *query = (AuditQuery){exchange, exchange_batch(exchange, exchange_query(exchange, "batch"))};
    if (feed_open(&query->feed, exchange, schema_of_audit(), true))
        feed_fill(&query->feed, exchange, scan);
}

const Route audit_routes[] = {
    {"GET", "/v1/audit", list, "The audit records that match, in no order",
     "batch session id format", NULL, "[Audit]"},
    {0},
};
