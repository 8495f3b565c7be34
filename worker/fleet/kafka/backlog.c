#include "worker/fleet/kafka/backlog.h"

#include "common/base/clock.h"
#include "common/base/pool.h"
#include "worker/fleet/kafka/intake.h"

enum { PROBE_PERIOD_MS = 2000 };

typedef struct Ends {
    Arena arena;
    Offsets lanes[LANE_COUNT];
} Ends;

struct Backlog {
    Fleet *fleet;
    Pool *pool;
    struct event *timer;
    Ends known;
    int64_t counts[LANE_COUNT];

    /* The errand's, while one is under way. */
    Ends probed;
    const rd_kafka_metadata_t *cluster;
    int failure;
    Error error;
};

static void probe(void *context) {
    Backlog *backlog = context;
    const Fleet *fleet = backlog->fleet;
    backlog->failure = 0;
    for (int lane = 0; lane < LANE_COUNT && backlog->failure >= 0; lane++)
        backlog->failure = topic_end_offsets(intake_client(fleet->intake),
                                             fleet_topic(fleet, (Lane)lane), &backlog->probed.arena,
                                             &backlog->probed.lanes[lane], &backlog->error);
    if (backlog->failure >= 0)
        rd_kafka_metadata(intake_client(fleet->intake), 0, NULL, &backlog->cluster,
                          KAFKA_TIMEOUT_MS);
}

static void schedule_probe(Backlog *backlog) {
    struct timeval period = timeval_of_ms(PROBE_PERIOD_MS);
    evtimer_add(backlog->timer, &period);
}

static void on_probed(void *context) {
    Backlog *backlog = context;
    Health *health = &backlog->fleet->health;
    if (backlog->failure < 0) {
        health_failed(health, SERVICE_KAFKA, backlog->error.text);
        arena_clear(&backlog->probed.arena);
    } else {
        health_answered(health, SERVICE_KAFKA);
        arena_clear(&backlog->known.arena);
        backlog->known = backlog->probed;
    }
    backlog->probed = (Ends){0};
    if (backlog->cluster)
        fleet_protect_brokers(backlog->fleet, TAKE(backlog->cluster));
    schedule_probe(backlog);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context) {
    Backlog *backlog = context;
    pool_submit(backlog->pool, probe, on_probed, backlog);
}

Backlog *backlog_new(Fleet *fleet) {
    Backlog *backlog = xcalloc(1, sizeof *backlog);
    backlog->fleet = fleet;
    backlog->pool = pool_new(fleet->loop, (PoolOptions){"backlog", 1});
    backlog->timer = evtimer_new(fleet->loop, on_timer, backlog);
    schedule_probe(backlog);
    return backlog;
}

void backlog_free(Backlog *backlog) {
    pool_free(backlog->pool);
    if (backlog->cluster)
        rd_kafka_metadata_destroy(backlog->cluster);
    event_free(backlog->timer);
    arena_clear(&backlog->known.arena);
    arena_clear(&backlog->probed.arena);
    free(backlog);
}

static int64_t count_partition(const Backlog *backlog, const Partition *partition) {
    const Fleet *fleet = backlog->fleet;
    Place place = partition->place;
    /* What the last fetch saw is newer than the probe, unless a full queue has stopped fetches. */
    int64_t low = 0, high = 0;
    rd_kafka_get_watermark_offsets(intake_client(fleet->intake), fleet_topic(fleet, place.lane),
                                   place.partition, &low, &high);
    Offsets ends = backlog->known.lanes[place.lane];
    if ((size_t)place.partition < ends.count && ends.items[place.partition] > high)
        high = ends.items[place.partition];
    return ledger_backlog(&partition->ledger, low, high);
}

int64_t backlog_count(Backlog *backlog, Lane lane) {
    const Delivery *delivery = &backlog->fleet->delivery;
    if (!delivery->loaded) /* A rebalance must not look like an empty queue to an autoscaler. */
        return backlog->counts[lane];
    backlog->counts[lane] = 0;
    for (size_t i = 0; i < delivery->partition_count; i++)
        if (delivery->partitions[i].place.lane == lane)
            backlog->counts[lane] += count_partition(backlog, &delivery->partitions[i]);
    return backlog->counts[lane];
}
