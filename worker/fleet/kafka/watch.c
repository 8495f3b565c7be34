#include "worker/fleet/kafka/watch.h"

#include "common/base/clock.h"
#include "common/base/pool.h"

enum { PROBE_PERIOD_MS = 2000, UNASSIGNED_PROBES_MAX = 2 };

typedef LIST(LogCheck) LogChecks;

typedef struct Survey {
    Arena arena;
    Offsets ends[LANE_COUNT];
    unsigned assignment;
    LogChecks stored; /* Of the witnesses in the notes. */
    LogChecks newer;  /* Of those that would replace them. */
    bool checked;
    bool asks_for_offsets;
    bool lacks_offsets;
} Survey;

struct LogWatch {
    LogWatchParts parts;
    Pool *pool;
    struct event *timer;
    Survey last;
    int64_t backlogs[LANE_COUNT];
    int unassigned_probes; /* In a row, while it is in the group. */
    bool blamed_offsets;

    /* The thread's, while a probe is under way. */
    Survey next;
    const rd_kafka_metadata_t *cluster;
    int failure;
    Error error;
};

/* Without this topic no group has a coordinator, and the library waits for one in silence. */
static bool lacks_offsets_topic(rd_kafka_t *client) {
    return topic_count_partitions_within(client, "__consumer_offsets", KAFKA_TIMEOUT_MS, NULL) ==
           -ENOENT;
}

static void probe(void *context) {
    LogWatch *watch = context;
    const LogWatchParts *parts = &watch->parts;
    Survey *survey = &watch->next;
    watch->failure = 0;
    for (int lane = 0; lane < LANE_COUNT && watch->failure >= 0; lane++)
        watch->failure = topic_end_offsets(parts->consumer, topics_lane(parts->topics, (Lane)lane),
                                           &survey->arena, &survey->ends[lane], &watch->error);
    if (watch->failure < 0)
        return;
    rd_kafka_metadata(parts->consumer, 0, NULL, &watch->cluster, KAFKA_TIMEOUT_MS);
    survey->lacks_offsets = survey->asks_for_offsets && lacks_offsets_topic(parts->consumer);
    /* In this order, a log that is replaced at any moment fails the second check or the next. */
    survey->checked =
        notebook_check(parts->notebook, survey->newer.items, survey->newer.count) >= 0 &&
        notebook_check(parts->notebook, survey->stored.items, survey->stored.count) >= 0;
}

static void schedule_probe(LogWatch *watch) {
    struct timeval period = timeval_of_ms(PROBE_PERIOD_MS);
    evtimer_add(watch->timer, &period);
}

static void protect_brokers(LogWatch *watch) {
    const rd_kafka_metadata_t *cluster = TAKE(watch->cluster);
    for (int i = 0; i < cluster->broker_cnt; i++)
        executor_protect_service(watch->parts.executor, cluster->brokers[i].host,
                                 cluster->brokers[i].port);
    rd_kafka_metadata_destroy(cluster);
}

static void tell_owner(Owner *owner, const Survey *survey) {
    if (!survey->checked || survey->assignment != owner->assignment)
        return;
    FOR_EACH (check, survey->stored)
        if (check->changed)
            owner_doubt(owner);
    FOR_EACH (check, survey->newer)
        if (!check->changed)
            owner_vouch(owner, check->place, check->witness);
}

static void on_probed(void *context) {
    LogWatch *watch = context;
    Hub *hub = watch->parts.hub;
    if (watch->failure < 0) {
        health_failed(&hub->health, SERVICE_KAFKA, watch->error.text);
        arena_clear(&watch->next.arena);
    } else {
        health_answered(&hub->health, SERVICE_KAFKA);
        arena_clear(&watch->last.arena);
        watch->last = watch->next;
        tell_owner(watch->parts.owner, &watch->last);
        if (watch->last.lacks_offsets && !watch->blamed_offsets)
            log_error("cannot join the consumer group, because Kafka does not create its topic "
                      "__consumer_offsets; see the broker's log, and check that its "
                      "offsets.topic.replication.factor is at most the number of brokers");
        watch->blamed_offsets |= watch->last.lacks_offsets;
        hub_wake(hub);
    }
    watch->next = (Survey){0};
    if (watch->cluster)
        protect_brokers(watch);
    schedule_probe(watch);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context) {
    LogWatch *watch = context;
    const Owner *owner = watch->parts.owner;
    Survey *survey = &watch->next;
    survey->assignment = owner->assignment;
    bool unassigned = intake_is_member(watch->parts.intake) && !owner->assigned;
    watch->unassigned_probes = unassigned ? watch->unassigned_probes + 1 : 0;
    survey->asks_for_offsets = watch->unassigned_probes >= UNASSIGNED_PROBES_MAX;
    for (size_t i = 0; owner->loaded && i < owner->partition_count; i++) {
        const Mark *mark = &owner->partitions[i].mark;
        Witness latest = owner->partitions[i].latest;
        if (mark->ledger.next > 0)
            *LIST_ADD(&survey->arena, &survey->stored) =
                (LogCheck){mark->place, mark->ledger.next, mark->notes.witness};
        if (latest.offset > mark->notes.witness.offset)
            *LIST_ADD(&survey->arena, &survey->newer) = (LogCheck){mark->place, 0, latest};
    }
    pool_submit(watch->pool, probe, on_probed, watch);
}

int log_watch_new(LogWatchParts parts, LogWatch **out, Error *error) {
    const rd_kafka_metadata_t *cluster;
    rd_kafka_resp_err_t code =
        rd_kafka_metadata(parts.consumer, 0, NULL, &cluster, KAFKA_TIMEOUT_MS);
    if (code)
        return kafka_error(parts.consumer, code, "list the brokers", error);
    LogWatch *watch = *out = xcalloc(1, sizeof *watch);
    watch->parts = parts;
    watch->cluster = cluster;
    protect_brokers(watch);
    watch->pool = pool_new(parts.hub->loop, (PoolOptions){"watch", 1});
    watch->timer = evtimer_new(parts.hub->loop, on_timer, watch);
    schedule_probe(watch);
    return 0;
}

void log_watch_free(LogWatch *watch) {
    pool_free(watch->pool);
    if (watch->cluster)
        rd_kafka_metadata_destroy(watch->cluster);
    event_free(watch->timer);
    arena_clear(&watch->last.arena);
    arena_clear(&watch->next.arena);
    free(watch);
}

static int64_t count_partition(const LogWatch *watch, const Mark *mark) {
    Place place = mark->place;
    /* What the last fetch saw is newer than the probe, unless a full queue has stopped fetches. */
    int64_t low = 0, high = 0;
    rd_kafka_get_watermark_offsets(watch->parts.consumer,
                                   topics_lane(watch->parts.topics, place.lane), place.partition,
                                   &low, &high);
    Offsets ends = watch->last.ends[place.lane];
    if ((size_t)place.partition < ends.count && ends.items[place.partition] > high)
        high = ends.items[place.partition];
    return ledger_backlog(&mark->ledger, low, high);
}

int64_t log_watch_backlog(LogWatch *watch, Lane lane) {
    const Owner *owner = watch->parts.owner;
    if (!owner->loaded) /* A rebalance must not look like an empty queue to an autoscaler. */
        return watch->backlogs[lane];
    watch->backlogs[lane] = 0;
    for (size_t i = 0; i < owner->partition_count; i++)
        if (owner->partitions[i].mark.place.lane == lane)
            watch->backlogs[lane] += count_partition(watch, &owner->partitions[i].mark);
    return watch->backlogs[lane];
}
