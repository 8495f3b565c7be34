#include "producer-cli/gateway/core/desk.h"

#include <event2/event.h>
#include <sys/param.h>

#include "common/avro/codec.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/redis/board.h"
#include "producer-cli/client/records/repeat.h"
#include "producer-cli/gateway/core/grants.h"
#include "producer-cli/gateway/core/recent.h"

enum {
    ORDERS_MAX_BYTES = GIB,
    BUCKETS = 16384,
    /* With tenants, only this many jobs for each slot go to the local worker, which knows none. */
    SENT_PER_SLOT = 2,
};

typedef enum OrderStage {
    ORDER_NEW,
    ORDER_AWAY,   /* A thread has its job or its result. */
    ORDER_BEHIND, /* Local: an earlier order has the same name. */
    ORDER_QUEUED, /* In its tenant's share. */
    ORDER_SENT,
} OrderStage;

typedef TAILQ_HEAD(OrderQueue, Order) OrderQueue;

typedef struct TenantShare {
    OrderQueue queues[LANE_COUNT];
    int64_t running;
    double served; /* When its next turn is. Each job puts that off by 1 / weight. */
} TenantShare;

struct Order {
    Desk *desk;
    OrderTerms terms;
    OrderStage stage;
    Job *job; /* Until it is sent. */
    Result *result;
    char *batch, *id; /* Set once it is admitted, and then it is in a bucket. */
    char *session;
    int64_t admitted_ms;
    bool is_episode;
    Buffer encoded; /* The job, if it is polled. */
    size_t size;
    ClientRequest *request;
    bool is_cancelled;
    int code; /* With `cause`, what a thread found. */
    char *cause;
    TAILQ_ENTRY(Order) in_queue, in_bucket;
};

struct Desk {
    Backend *backend;
    Recent *recent;
    struct event *step;
    OrderQueue fresh;
    OrderQueue buckets[BUCKETS];
    TenantShare *shares; /* One for each tenant, if local. */
    size_t count, bytes, running;
    double turn;
};

int admission_status(int code) {
    return code == -EACCES     ? 403
           : code == -ENOENT   ? 404
           : code == -EMSGSIZE ? 413
           : code == -EINVAL   ? 400
                               : 503;
}

static OrderQueue *bucket_of(const Desk *desk, const char *batch, const char *id) {
    return (OrderQueue *)&desk->buckets[(id_mark_of(batch) + id_mark_of(id)) % BUCKETS];
}

static bool is_named(const Order *order, const char *batch, const char *id) {
    return text_equal(order->batch, batch) && (!id || text_equal(order->id, id));
}

/* The oldest with this name. */
static Order *find(const Desk *desk, const char *batch, const char *id) {
    Order *order;
    TAILQ_FOREACH (order, bucket_of(desk, batch, id), in_bucket)
        if (is_named(order, batch, id))
            return order;
    return NULL;
}

static TenantShare *share_of(const Order *order) {
    const Desk *desk = order->desk;
    return desk->shares ? &desk->shares[order->terms.tenant - desk->backend->tenants.all.items]
                        : NULL;
}

static void go_away(Order *order, PoolFunction *perform, PoolFunction *finish) {
    order->stage = ORDER_AWAY;
    pool_submit(order->desk->backend->errands, perform, finish, order);
}

static void note_outcome(Order *order, int code, const Error *error) {
    order->code = code;
    if (code < 0)
        order->cause = xstrdup(error->text);
}

static void take_turn(Order *order);

static void conclude(void *context) {
    Order *order = context;
    Desk *desk = order->desk;
    Result *result = order->code < 0 ? NULL : order->result;
    if (result)
        desk->backend->results[result->run.status]++;
    if (result && order->encoded.size && status_is_verdict(result->run.status) &&
        !result->duplicate)
        recent_add(desk->recent, buffer_bytes(&order->encoded), result);
    if (order->id) {
        TAILQ_REMOVE(bucket_of(desk, order->batch, order->id), order, in_bucket);
        Order *next = desk->backend->local ? find(desk, order->batch, order->id) : NULL;
        if (next && next->stage == ORDER_BEHIND)
            take_turn(next);
    }
    desk->count--;
    desk->bytes -= order->size;
    order->stage = ORDER_AWAY;
    if (order->terms.done)
        order->terms.done(order->terms.context, result, result ? 0 : admission_status(order->code),
                          order->cause);
    if (order->job)
        job_free(order->job);
    if (order->result)
        result_free(order->result);
    buffer_clear(&order->encoded);
    free(order->batch);
    free(order->id);
    free(order->session);
    free(order->cause);
    free(order);
}

static void grant(void *context) {
    Order *order = context;
    Error error;
    BlobStore *store = order->desk->backend->store;
    note_outcome(order, grants_add_all(store, order->terms.tenant, order->result, NULL, &error),
                 &error);
}

static void deliver(Order *order) {
    if (order->result && grants_are_due(order->terms.tenant, order->result))
        go_away(order, grant, conclude);
    else
        conclude(order);
}

static void on_result(void *context, Result *result, const char *failure) {
    Order *order = context;
    Desk *desk = order->desk;
    order->request = NULL;
    order->result = result;
    if (share_of(order)) {
        share_of(order)->running--;
        desk->running -= !order->is_episode;
        event_active(desk->step, 0, 0);
    }
    if (!result) {
        order->code = -EIO;
        order->cause = xstrdup(failure);
        if (desk->backend->local)
            error_set(&desk->backend->broken, 0, "%s", failure);
    }
    deliver(order);
}

static void accept_order(void *context) {
    Order *order = context;
    void (*accepted)(void *) = TAKE(order->terms.accepted);
    if (order->terms.ends_when_accepted)
        order->terms.done = NULL;
    if (accepted)
        accepted(order->terms.context);
}

static void on_sent(void *context) {
    Order *order = context;
    if (!order->desk->backend->local) { /* Kafka has it now. */
        order->desk->bytes -= order->size - order->encoded.size;
        order->size = order->encoded.size;
    }
    accept_order(order);
}

static void on_handed_over(void *context, UNUSED Result *none, const char *failure) {
    if (failure) {
        on_result(context, NULL, failure);
        return;
    }
    accept_order(context);
    conclude(context);
}

static void tenant_set_terms(const Tenant *tenant, ClientRequest *request) {
    request->weight = tenant ? tenant->weight : 0;
    request->max_running = tenant ? tenant->max_running : 0;
}

static void send_order(Order *order) {
    Desk *desk = order->desk;
    Client *client = desk->backend->client;
    const Tenant *tenant = order->terms.tenant;
    order->stage = ORDER_SENT;
    /* A fleet's backlog can be far larger than the desk. */
    if (!desk->backend->local && order->terms.ends_when_accepted &&
        (!order->terms.is_polled || desk->count > DESK_MAX_ORDERS / 2)) {
        tenant_set_terms(tenant, client_send(client, TAKE(order->job), on_handed_over, order));
        return;
    }
    order->request = client_run(client, TAKE(order->job), on_result, order);
    tenant_set_terms(tenant, order->request);
    order->request->on_sent = on_sent;
    order->request->patient = order->terms.is_lasting;
    if (share_of(order)) {
        share_of(order)->running++;
        desk->running += !order->is_episode;
    }
    if (order->is_cancelled)
        client_withdraw(client, order->request);
}

/* A cancelled job passes the queue, since the worker has only to write its record. */
static void enter_queue(Order *order) {
    if (!share_of(order) || order->is_cancelled) {
        send_order(order);
        return;
    }
    order->stage = ORDER_QUEUED;
    TAILQ_INSERT_TAIL(&share_of(order)->queues[order->job->lane], order, in_queue);
    event_active(order->desk->step, 0, 0);
}

static void look_for_verdict(void *context) {
    Order *order = context;
    AUTO(audit_free) Audit *audit = NULL;
    Error error;
    int r =
        archive_find(order->desk->backend->archive, order->batch, order->id, false, &audit, &error);
    note_outcome(order, r < 0 ? -EIO : 0, &error);
    if (audit && status_is_verdict(audit->result->run.status))
        order->result = repeat_answer(order->job, audit->result);
}

static void on_looked(void *context) {
    Order *order = context;
    if (order->result || order->code < 0)
        deliver(order);
    else
        enter_queue(order);
}

static void take_turn(Order *order) {
    if (order->desk->backend->local && order->terms.may_repeat)
        go_away(order, look_for_verdict, on_looked);
    else
        enter_queue(order);
}

static void announce(const Order *order) {
    const Backend *backend = order->desk->backend;
    AUTO(arena_clear) Arena arena = {0};
    RedisPipeline pipeline = {0};
    redis_pipeline_add(
        &pipeline, "SET %s %lld PX %d",
        board_job_key(&arena, backend->settings->topic_prefix, "sent", order->batch, order->id),
        (long long)clock_epoch_ms(), ARCHIVE_SENT_MEMORY_MS);
    redis_async_send(backend->redis, &pipeline, NULL, NULL);
}

static void admit(void *context) {
    Order *order = context;
    const Backend *backend = order->desk->backend;
    Error error;
    note_outcome(
        order,
        job_admit(backend->store, backend->settings, order->terms.tenant, order->job, &error),
        &error);
}

static void on_admitted(void *context) {
    Order *order = context;
    Desk *desk = order->desk;
    if (order->code < 0 || order->is_cancelled) {
        conclude(order);
        return;
    }
    order->batch = xstrdup(order->job->batch);
    order->id = xstrdup(order->job->id);
    order->session = order->job->session ? xstrdup(order->job->session) : NULL;
    order->admitted_ms = clock_epoch_ms();
    order->is_episode = order->job->episode != NULL;
    bool is_behind = desk->backend->local && find(desk, order->batch, order->id);
    TAILQ_INSERT_TAIL(bucket_of(desk, order->batch, order->id), order, in_bucket);
    if (order->terms.is_polled) {
        job_encode(order->job, &order->encoded);
        order->size += order->encoded.size;
        desk->bytes += order->encoded.size;
    }
    if (order->terms.is_polled && desk->backend->redis)
        announce(order);
    order->stage = ORDER_BEHIND;
    if (!is_behind)
        take_turn(order);
    if (desk->backend->local)
        accept_order(order);
}

/* Of the tenants that have a job in the lane and room for it, the one whose turn comes first. */
static TenantShare *neediest(const Desk *desk, Lane lane) {
    const Tenant *tenants = desk->backend->tenants.all.items;
    TenantShare *best = NULL;
    for (size_t i = 0; i < desk->backend->tenants.all.count; i++) {
        TenantShare *share = &desk->shares[i];
        if (TAILQ_EMPTY(&share->queues[lane]) ||
            (tenants[i].max_running && share->running >= tenants[i].max_running))
            continue;
        if (!best || MAX(share->served, desk->turn) < MAX(best->served, desk->turn))
            best = share;
    }
    return best;
}

static void send_from(Desk *desk, Lane lane) {
    size_t room = SENT_PER_SLOT * (size_t)client_slots(desk->backend->client);
    for (TenantShare *share; desk->running < room && (share = neediest(desk, lane));) {
        Order *order = TAILQ_FIRST(&share->queues[lane]);
        TAILQ_REMOVE(&share->queues[lane], order, in_queue);
        desk->turn = MAX(share->served, desk->turn);
        share->served = desk->turn + 1 / order->terms.tenant->weight;
        send_order(order);
    }
}

static void on_step(UNUSED int fd, UNUSED short events, void *context) {
    Desk *desk = context;
    for (Order *order; (order = TAILQ_FIRST(&desk->fresh));) {
        TAILQ_REMOVE(&desk->fresh, order, in_queue);
        bool is_settled = order->terms.is_admitted || order->code < 0;
        if (!is_settled && job_admission_blocks(order->terms.tenant, order->job)) {
            go_away(order, admit, on_admitted);
            continue;
        }
        if (!is_settled)
            admit(order);
        on_admitted(order);
    }
    if (desk->shares) {
        send_from(desk, LANE_INTERACTIVE);
        send_from(desk, LANE_BATCH);
    }
}

Desk *desk_new(Backend *backend) {
    Desk *desk = xcalloc(1, sizeof *desk);
    desk->backend = backend;
    desk->recent = recent_new();
    desk->step = event_new(backend->loop, -1, 0, on_step, desk);
    TAILQ_INIT(&desk->fresh);
    for (size_t i = 0; i < BUCKETS; i++)
        TAILQ_INIT(&desk->buckets[i]);
    size_t count = backend->local ? backend->tenants.all.count : 0;
    desk->shares = count ? xcalloc(count, sizeof *desk->shares) : NULL;
    for (size_t i = 0; i < count; i++)
        for (int lane = 0; lane < LANE_COUNT; lane++)
            TAILQ_INIT(&desk->shares[i].queues[lane]);
    return desk;
}

int desk_check_room(const Desk *desk, size_t count, size_t bytes, Error *error) {
    if (desk->count + count <= DESK_MAX_ORDERS && desk->bytes + bytes <= ORDERS_MAX_BYTES)
        return 0;
    return error_set(error, -EBUSY, "the gateway holds its limit of %d jobs or %s; try again",
                     DESK_MAX_ORDERS, size_text(ORDERS_MAX_BYTES).text);
}

Order *desk_order(Desk *desk, Job *job, OrderTerms terms) {
    terms.is_lasting |= job->episode != NULL; /* Its opener need not stay, and it idles out. */
    Order *order = xcalloc(1, sizeof *order);
    *order = (Order){desk, terms, ORDER_NEW, job, .size = job->arena.size};
    order->terms.is_lasting |= terms.ends_when_accepted;
    Error error;
    note_outcome(order, desk_check_room(desk, 1, order->size, &error), &error);
    desk->count++;
    desk->bytes += order->size;
    TAILQ_INSERT_TAIL(&desk->fresh, order, in_queue);
    event_active(desk->step, 0, 0);
    return order;
}

static void mark_cancelled(Order *order) {
    order->is_cancelled = true;
    if (order->stage == ORDER_QUEUED) {
        TAILQ_REMOVE(&share_of(order)->queues[order->job->lane], order, in_queue);
        send_order(order);
    }
}

/* Whether a fleet's cancellation would also stop a job that another caller wants. */
static bool is_shared(const Order *order) {
    const Order *other;
    TAILQ_FOREACH (other, bucket_of(order->desk, order->batch, order->id), in_bucket)
        if (other != order && !other->is_cancelled && is_named(other, order->batch, order->id))
            return true;
    return false;
}

void order_leave(Order *order) {
    order->terms.done = NULL;
    order->terms.accepted = NULL;
    if (order->terms.is_lasting)
        return;
    if (order->request && !is_shared(order))
        client_withdraw(order->desk->backend->client, order->request);
    mark_cancelled(order);
}

void desk_cancel(Desk *desk, const char *batch, const char *id, ClientReply *reply, void *context) {
    Order *order;
    for (size_t i = 0; desk->backend->local && i < (id ? 1 : BUCKETS); i++)
        TAILQ_FOREACH (order, id ? bucket_of(desk, batch, id) : &desk->buckets[i], in_bucket)
            if (is_named(order, batch, id))
                mark_cancelled(order);
    client_cancel(desk->backend->client, batch, id, reply, context);
}

bool desk_has(const Desk *desk, const char *batch, const char *id) {
    const Order *order;
    for (size_t i = 0; !id && i < BUCKETS; i++)
        TAILQ_FOREACH (order, &desk->buckets[i], in_bucket)
            if (is_named(order, batch, NULL))
                return true;
    return id && find(desk, batch, id);
}

json_t *desk_ids(const Desk *desk, const char *batch) {
    json_t *ids = json_array();
    const Order *order;
    for (size_t i = 0; i < BUCKETS; i++)
        TAILQ_FOREACH (order, &desk->buckets[i], in_bucket)
            if (is_named(order, batch, NULL))
                json_array_append_new(ids, json_string(order->id));
    return ids;
}

PendingJobs desk_list(const Desk *desk, Arena *arena) {
    PendingJobs jobs = {0};
    const Order *order;
    for (size_t i = 0; i < BUCKETS; i++) {
        TAILQ_FOREACH (order, &desk->buckets[i], in_bucket) {
            PendingJob job = {arena_text(arena, order->batch),
                              arena_text(arena, order->id),
                              arena_text(arena, order->session),
                              NULL,
                              order->admitted_ms,
                              order->is_episode};
            *LIST_ADD(arena, &jobs) = job;
        }
    }
    return jobs;
}

size_t desk_count(const Desk *desk) {
    return desk->count;
}

Audit *desk_recall(const Desk *desk, const char *batch, const char *id) {
    return recent_find(desk->recent, batch, id);
}
