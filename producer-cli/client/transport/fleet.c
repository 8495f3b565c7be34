#include "producer-cli/client/transport/fleet.h"

#include <event2/event.h>
#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/pool.h"
#include "common/base/text.h"
#include "common/kafka/fit.h"
#include "producer-cli/client/cluster/watch.h"
#include "producer-cli/client/transport/inbox.h"

enum {
    ROUND_REQUESTS = 2048, /* The next round fills while Kafka takes this one. */
    UNSENT_MAX_BYTES = 32 * MIB,
    FLUSH_STEP_MS = 100,
    TICK_MS = 250,
    PATIENCE_MS = 30000,
};

typedef struct FleetTransport {
    Transport *transport;
    Cluster *cluster;
    Pool *pool;
    struct event *tick;
    bool patient;

    RequestQueue taken; /* Empty, unless a round of sending has them. */
    size_t sending;     /* How many it has. */

    Inbox inbox;
    bool reading;
    bool has_read; /* The inbox has results that wait for the round of sending to end. */

    Watch watch;
    bool watching;
    bool has_news;
} FleetTransport;

static void advance(void *own);

/* Waits for Kafka's answer to the records of the requests from `first` up to `end`. */
static void confirm(FleetTransport *fleet, ClientRequest *first, const ClientRequest *end) {
    Error cause = {0};
    Error error;
    for (int r = -1; r < 0 && !pool_is_closing(fleet->pool);)
        if ((r = producer_flush(fleet->cluster->producer, FLUSH_STEP_MS, &error)) < 0 &&
            r != -EINPROGRESS)
            cause = error;
    for (ClientRequest *request = first; request != end; request = STAILQ_NEXT(request, in_queue))
        if (request->topic && request->position.offset < 0 && !request->failure)
            request->failure = xstrdup(cause.text);
}

static int send_request(Cluster *cluster, ClientRequest *request, Error *error) {
    if (request->kind == REQUEST_CANCEL)
        return cluster_cancel(cluster, request->batch, request->id, request->only, error);
    AUTO(arena_clear) Arena arena = {0};
    Record record;
    int r;
    if (!request->job)
        record = manifest_record(cluster, request->batch, request->id, request->part, &arena);
    else if ((r = job_fit(cluster->wire, cluster->producer, request->job, error)) < 0 ||
             (r = wire_encode_job(cluster->wire, request->job, &arena, &record, error)) < 0)
        return error_wrap(error, r, "job %s", request->id);
    request->topic = record.topic;
    request->position.offset = -1;
    record.position = &request->position;
    record.weight = request->weight;
    record.max_running = request->max_running;
    return producer_send(cluster->producer, &record, error);
}

static void send_round(void *own) {
    FleetTransport *fleet = own;
    ClientRequest *unconfirmed = STAILQ_FIRST(&fleet->taken);
    ClientRequest *request;
    STAILQ_FOREACH(request, &fleet->taken, in_queue) {
        /* A cancellation covers, and a manifest vouches for, only what Kafka already has. */
        if (!request->job && !request->only.topic) {
            confirm(fleet, unconfirmed, request);
            unconfirmed = request;
        }
        Error error;
        if (pool_is_closing(fleet->pool))
            return;
        if (send_request(fleet->cluster, request, &error) < 0)
            request->failure = xstrdup(error.text);
    }
    confirm(fleet, unconfirmed, NULL);
}

static void on_sent(void *own) {
    FleetTransport *fleet = own;
    RequestTable *requests = &fleet->transport->requests;
    fleet->sending = 0;
    fleet->has_news |= !requests->waiting;
    requests_sent(requests, &fleet->taken);
    advance(fleet);
}

static void read_round(void *own) {
    inbox_fill(&((FleetTransport *)own)->inbox);
}

static void on_read(void *own) {
    FleetTransport *fleet = own;
    fleet->reading = false;
    fleet->has_read = true;
    advance(fleet);
}

static void start_reading(FleetTransport *fleet) {
    fleet->reading = true;
    fleet->inbox.may_wait = fleet->transport->requests.waiting > 0;
    pool_submit(fleet->pool, read_round, on_read, fleet);
}

static void advance(void *own) {
    FleetTransport *fleet = own;
    RequestTable *requests = &fleet->transport->requests;
    bool has_more = false;
    /* A result can overtake Kafka's receipt for its job, which says whose it is. */
    if (fleet->has_read && !(fleet->sending && inbox_is_early(&fleet->inbox, requests))) {
        fleet->has_read = false;
        fleet->has_news |= fleet->inbox.decoded;
        has_more = inbox_empty(&fleet->inbox, requests);
    }
    if (!fleet->sending && !STAILQ_EMPTY(&requests->queue)) {
        fleet->sending = requests->unsent;
        STAILQ_CONCAT(&fleet->taken, &requests->queue);
        pool_submit(fleet->pool, send_round, on_sent, fleet);
    }
    if (!fleet->reading && !fleet->has_read && (requests->waiting || has_more) &&
        !fleet->inbox.failure.text[0])
        start_reading(fleet);
}

/* While we alone cannot reach a service, the job may be running. So it gets its time as well. */
static void give_up_if_hopeless(RequestTable *requests, ClientRequest *request, const void *own) {
    const Watch *watch = &((const FleetTransport *)own)->watch;
    bool can_cancel = watch->trouble == TROUBLE_NO_WORKER;
    int64_t patience_ms =
        PATIENCE_MS + (can_cancel ? 0 : long_or(request->timeout_ms, PATIENCE_MS));
    if (request->kind != REQUEST_RUN || request->patient ||
        clock_steady_ms() - MAX(watch->trouble_since_ms, request->sent_ms) < patience_ms)
        return;
    Error error;
    error_set(&error, 0,
              "stopped waiting after %s, but the job may still run (see 'mayfly results %s'): %s",
              duration_text(patience_ms).text, request->batch, watch->cause.text);
    if (can_cancel) {
        requests_add(requests, (ClientRequest){REQUEST_CANCEL}, request->batch, request->id);
        error_set(&error, 0, "cancelled the job after %s: %s", duration_text(patience_ms).text,
                  watch->cause.text);
    }
    requests_answer(requests, request, NULL, error.text);
}

static void watch_round(void *own) {
    FleetTransport *fleet = own;
    watch_check(&fleet->watch, fleet->cluster);
}

static void on_watched(void *own) {
    FleetTransport *fleet = own;
    fleet->watching = false;
    if (!fleet->patient && !fleet->has_news && fleet->watch.trouble != TROUBLE_NONE)
        requests_each(&fleet->transport->requests, give_up_if_hopeless, fleet);
    advance(fleet);
}

static void on_tick(UNUSED int fd, UNUSED short events, void *own) {
    FleetTransport *fleet = own;
    RequestTable *requests = &fleet->transport->requests;
    /* An idle client keeps up with the results, so that its next job need not read through them. */
    if (!fleet->reading && !fleet->has_read && (fleet->inbox.started || requests->waiting))
        start_reading(fleet);
    if (fleet->watching)
        return;
    if (fleet->has_news || (!requests->waiting && !requests->unsent)) {
        fleet->has_news = false;
        watch_reset(&fleet->watch);
    } else {
        fleet->watching = true;
        pool_submit(fleet->pool, watch_round, on_watched, fleet);
    }
}

static bool fleet_has_room(void *own) {
    const FleetTransport *fleet = own;
    const RequestTable *requests = &fleet->transport->requests;
    return requests->unsent < fleet->sending + ROUND_REQUESTS &&
           requests->unsent_bytes < UNSENT_MAX_BYTES;
}

static void fleet_close(void *own) {
    FleetTransport *fleet = own;
    event_free(fleet->tick);
    pool_free(fleet->pool);
    inbox_clear(&fleet->inbox);
    cluster_free(fleet->cluster);
    STAILQ_CONCAT(&fleet->transport->requests.queue, &fleet->taken);
    free(fleet);
}

int fleet_transport_open(Transport *transport, bool patient, Error *error) {
    AUTO(cluster_free) Cluster *cluster = NULL;
    int r;
    if ((r = cluster_open(&cluster, transport->settings, error)) < 0 ||
        (r = wire_announce(cluster->wire, WIRE_WRITES_JOBS, cluster->producer, error)) < 0 ||
        (r = manifest_start_now(&transport->start, cluster, error)) < 0)
        return r;
    FleetTransport *fleet = xcalloc(1, sizeof *fleet);
    *fleet = (FleetTransport){transport, TAKE(cluster), .patient = patient};
    fleet->inbox = (Inbox){fleet->cluster, &transport->start};
    STAILQ_INIT(&fleet->taken);
    fleet->pool = pool_new(transport->loop, (PoolOptions){"client", .max_threads = 3});
    fleet->tick = event_new(transport->loop, -1, EV_PERSIST, on_tick, fleet);
    struct timeval interval = timeval_of_ms(TICK_MS);
    event_add(fleet->tick, &interval);
    transport->own = fleet;
    transport->send = advance;
    transport->has_room = fleet_has_room;
    transport->close = fleet_close;
    return 0;
}
