#include "worker/fleet/kafka/intake.h"

#include <string.h>
#include <sys/eventfd.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "worker/fleet/kafka/reread.h"

enum {
    POLL_PERIOD_MS = 1000,   /* Only to show the library that we are alive. */
    READ_MAX_RECORDS = 256,  /* In one turn of the loop. */
    SEEK_MIN_RECORDS = 4096, /* Fewer finished records are cheaper to read than to seek past. */
    SCHEMA_RETRY_MS = 20,
    SCHEMA_PATIENCE_MS = 3000, /* A lookup that takes longer is an outage. */
};

typedef struct LaneQueue {
    rd_kafka_queue_t *queue;
    rd_kafka_message_t *head; /* Taken from the queue, and not yet accepted. */
    /* The head, and this many behind it, were here by this time. One schema lookup serves all. */
    size_t arrived_count;
    int64_t arrived_ms;
} LaneQueue;

struct Intake {
    IntakeParts parts;
    rd_kafka_t *client;
    rd_kafka_queue_t *main_queue;
    LaneQueue lanes[LANE_COUNT];
    int bell; /* The library rings it when a queue stops being empty. */
    struct event *ring;
    struct event *schema_retry;
    bool awaits_schema;
    int64_t unhindered_ms; /* When it last did not. */
    Rereader *rereader;
    bool member;
    Buffer membership;
    rd_kafka_resp_err_t last_error;
};

/* Rebalances. */

static void drop_head(LaneQueue *lane) {
    if (lane->head)
        rd_kafka_message_destroy(TAKE(lane->head));
}

static void drop_records(Intake *intake) {
    for (LaneQueue *lane = intake->lanes; lane < intake->lanes + LANE_COUNT; lane++) {
        lane->arrived_count = 0;
        do
            drop_head(lane);
        while ((lane->head = rd_kafka_consume_queue(lane->queue, 0)));
    }
}

bool membership_names(Bytes membership, const char *member_id) {
    return member_id && *member_id && membership.size &&
           memmem(membership.data, membership.size, member_id, strlen(member_id));
}

static bool capture_membership(Intake *intake) {
    rd_kafka_consumer_group_metadata_t *group = rd_kafka_consumer_group_metadata(intake->client);
    void *data = NULL;
    size_t size = 0;
    buffer_clear(&intake->membership);
    if (!group)
        return false;
    rd_kafka_error_destroy(rd_kafka_consumer_group_metadata_write(group, &data, &size));
    rd_kafka_consumer_group_metadata_destroy(group);
    buffer_append(&intake->membership, data, size);
    rd_kafka_mem_free(NULL, data);
    char *member_id = rd_kafka_memberid(intake->client);
    bool named = membership_names(buffer_bytes(&intake->membership), member_id);
    rd_kafka_mem_free(intake->client, member_id);
    return named;
}

static void take_partitions(Intake *intake, const rd_kafka_topic_partition_list_t *partitions) {
    AUTO(free) Place *places = xcalloc((size_t)partitions->cnt + 1, sizeof *places);
    for (int i = 0; i < partitions->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &partitions->elems[i];
        bool interactive = text_equal(partition->topic, intake->parts.topics->interactive);
        places[i] = (Place){interactive ? LANE_INTERACTIVE : LANE_BATCH, partition->partition};
        rd_kafka_queue_t *queue =
            rd_kafka_queue_get_partition(intake->client, partition->topic, partition->partition);
        rd_kafka_queue_forward(queue, intake->lanes[places[i].lane].queue);
        rd_kafka_queue_destroy(queue);
    }
    /* Without a membership, the library is about to take the partitions back and join again. */
    if (capture_membership(intake))
        owner_assign(intake->parts.owner, places, (size_t)partitions->cnt);
    metrics_count(&intake->parts.hub->metrics, METRIC_REBALANCES, 0);
    log_info("assigned %d partitions", partitions->cnt);
}

static void on_rebalance(rd_kafka_t *client, rd_kafka_resp_err_t event,
                         rd_kafka_topic_partition_list_t *partitions, void *context) {
    Intake *intake = context;
    bool assigned = event == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
    owner_revoke(intake->parts.owner);
    drop_records(intake);
    if (assigned)
        take_partitions(intake, partitions);
    else if (rd_kafka_assignment_lost(client))
        log_warning("fell out of the consumer group; joining again");
    rd_kafka_assign(client, assigned ? partitions : NULL);
}

static void report_error(Intake *intake, const rd_kafka_message_t *message) {
    Error error;
    kafka_error(intake->client, message->err, "read the job topics", &error);
    if (message->err == RD_KAFKA_RESP_ERR__FATAL ||
        message->err == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED ||
        message->err == RD_KAFKA_RESP_ERR_INCONSISTENT_GROUP_PROTOCOL)
        hub_fail(intake->parts.hub, error.text);
    else if (message->err == RD_KAFKA_RESP_ERR_INVALID_SESSION_TIMEOUT)
        hub_fail(intake->parts.hub, "the broker refuses this --group-timeout; keep it between the "
                                    "broker's group.min.session.timeout.ms (6s by default) and "
                                    "group.max.session.timeout.ms");
    else if (message->err != intake->last_error)
        log_warning("%s", error.text);
    intake->last_error = message->err;
}

static void on_ring(UNUSED evutil_socket_t fd, UNUSED short what, void *context) {
    Intake *intake = context;
    eventfd_t rings;
    eventfd_read(intake->bell, &rings);
    /* A poll that serves a callback may return nothing while more is queued. */
    do {
        rd_kafka_message_t *message = rd_kafka_consumer_poll(intake->client, 0);
        if (message) {
            report_error(intake, message);
            rd_kafka_message_destroy(message);
        }
    } while (rd_kafka_queue_length(intake->main_queue) > 0);
    hub_wake(intake->parts.hub);
}

/* Records. */

static void on_schema_retry(UNUSED evutil_socket_t fd, UNUSED short what, void *context) {
    hub_wake(context);
}

/* Returns false if the record has to be shown again. */
static bool show(void *context, Place place, const Flow *span, const JobLetter *letter,
                 int64_t received_ms) {
    Intake *intake = context;
    const IntakeParts *parts = &intake->parts;
    if (parts->is_audited(parts->context, place, letter->offset))
        return true;
    Sighting record = {letter->offset, letter->timestamp_ms,
                       flow_of(letter->tenant, letter->batch)};
    Reading reading = owner_show(parts->owner, place, span, record);
    if (reading != READING_TAKE)
        return reading == READING_SKIP;
    if (parts->accept(parts->context, span, letter, received_ms))
        return true;
    intake->awaits_schema = true;
    return false;
}

/* Returns false if the record has to stay at the head of its lane. */
static bool show_head(Intake *intake, Lane lane) {
    Owner *owner = intake->parts.owner;
    const rd_kafka_message_t *message = intake->lanes[lane].head;
    Place place = {lane, message->partition};
    if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
        owner_reached(owner, place, NULL, message->offset);
        return true;
    }
    if (message->err) {
        report_error(intake, message);
        return true;
    }
    JobLetter letter = letter_of(message);
    if (!show(intake, place, NULL, &letter, intake->lanes[lane].arrived_ms))
        return false;
    int64_t wanted = owner_next_wanted(owner, place);
    if (wanted - message->offset > SEEK_MIN_RECORDS) {
        rd_kafka_seek(message->rkt, message->partition, wanted, 0);
        intake->lanes[lane].arrived_count = 0;
    }
    return true;
}

static void take_head(LaneQueue *lane) {
    lane->head = rd_kafka_consume_queue(lane->queue, 0);
    bool counted = lane->head && lane->arrived_count;
    lane->arrived_count = counted      ? lane->arrived_count - 1
                          : lane->head ? rd_kafka_queue_length(lane->queue)
                                       : 0;
    if (!counted)
        lane->arrived_ms = clock_steady_ms();
}

static bool read_lane(Intake *intake, Lane index) {
    LaneQueue *lane = &intake->lanes[index];
    int count = 0;
    for (; count < READ_MAX_RECORDS && owner_can_read(intake->parts.owner); count++) {
        if (!lane->head)
            take_head(lane);
        if (!lane->head || !show_head(intake, index))
            break;
        drop_head(lane);
    }
    return count > 0;
}

bool intake_read(Intake *intake) {
    intake->awaits_schema = false;
    bool moved = read_lane(intake, LANE_INTERACTIVE);
    moved |= rereader_read(intake->rereader);
    moved |= read_lane(intake, LANE_BATCH);

    int64_t now_ms = clock_steady_ms();
    if (!intake->awaits_schema || moved)
        intake->unhindered_ms = now_ms;
    bool outage = now_ms - intake->unhindered_ms > SCHEMA_PATIENCE_MS;
    bool *lost = &intake->parts.hub->health.lost[SERVICE_SCHEMAS];
    *lost = intake->awaits_schema && (*lost || outage);
    struct timeval pause = timeval_of_ms(*lost ? DELIVERY_RETRY_MS : SCHEMA_RETRY_MS);
    if (intake->awaits_schema)
        evtimer_add(intake->schema_retry, &pause);
    return moved;
}

/* Set-up. */

static int make_config(const Settings *settings, rd_kafka_conf_t **config, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    long long timeout_ms = settings->group_timeout_ms;
    long long queue_kib = settings->read_ahead_bytes / LANE_COUNT / KIB + 1;
    const Pair defaults[] = {
        {"session.timeout.ms", arena_printf(&arena, "%lld", timeout_ms)},
        /* A heartbeat is also how a member learns of a rebalance. */
        {"heartbeat.interval.ms", "150"},
        {"max.poll.interval.ms", arena_printf(&arena, "%lld", timeout_ms + 30000)},
        {"queued.max.messages.kbytes", arena_printf(&arena, "%lld", queue_kib)},
        {"queued.min.messages", "5000"},
        /* The broker sends a record that is larger than these all the same. */
        {"message.max.bytes", "262144"},
        {"fetch.max.bytes", "262144"},
        {"max.partition.fetch.bytes", "65536"},
        /* A full queue is looked at again only when a fetch returns. */
        {"fetch.wait.max.ms", "100"},
        {"fetch.queue.backoff.ms", "10"},
        {"topic.metadata.refresh.interval.ms", "30000"},
        {0},
    };
    const Pair fixed[] = {
        {"group.id", settings->group},
        {"partition.assignment.strategy", "range"},
        {"enable.partition.eof", "true"},
        {"auto.offset.reset", "earliest"},
        {0},
    };
    return kafka_config_new(settings, RD_KAFKA_CONSUMER, defaults, fixed, config, error);
}

int intake_check_settings(const Settings *settings, Error *error) {
    rd_kafka_conf_t *config;
    int r = make_config(settings, &config, error);
    if (r >= 0)
        rd_kafka_conf_destroy(config);
    return r;
}

static void make_queues(Intake *intake) {
    static const eventfd_t one = 1;
    rd_kafka_poll_set_consumer(intake->client);
    intake->main_queue = rd_kafka_queue_get_consumer(intake->client);
    rd_kafka_queue_io_event_enable(intake->main_queue, intake->bell, &one, sizeof one);
    for (LaneQueue *lane = intake->lanes; lane < intake->lanes + LANE_COUNT; lane++) {
        lane->queue = rd_kafka_queue_new(intake->client);
        rd_kafka_queue_io_event_enable(lane->queue, intake->bell, &one, sizeof one);
    }
    struct timeval period = timeval_of_ms(POLL_PERIOD_MS);
    intake->ring =
        event_new(intake->parts.hub->loop, intake->bell, EV_READ | EV_PERSIST, on_ring, intake);
    event_add(intake->ring, &period);
    intake->schema_retry = evtimer_new(intake->parts.hub->loop, on_schema_retry, intake->parts.hub);
}

static rd_kafka_resp_err_t subscribe(Intake *intake) {
    AUTO(rd_kafka_topic_partition_list_destroy)
    PartitionList *topics = rd_kafka_topic_partition_list_new(LANE_COUNT);
    for (int lane = 0; lane < LANE_COUNT; lane++)
        rd_kafka_topic_partition_list_add(topics, topics_lane(intake->parts.topics, (Lane)lane),
                                          RD_KAFKA_PARTITION_UA);
    return rd_kafka_subscribe(intake->client, topics);
}

void intake_rejoin(Intake *intake) {
    if (intake->member && (rd_kafka_unsubscribe(intake->client) || subscribe(intake)))
        hub_fail(intake->parts.hub, "cannot join the consumer group again");
}

void intake_set_member(Intake *intake, bool member) {
    if (member == intake->member)
        return;
    intake->member = member;
    log_info(member ? "joining the consumer group" : "leaving the partitions to other workers");
    if (member ? subscribe(intake) : rd_kafka_unsubscribe(intake->client))
        hub_fail(intake->parts.hub, "cannot join or leave the consumer group");
}

bool intake_is_member(const Intake *intake) {
    return intake->member;
}

int intake_new(const Settings *settings, IntakeParts parts, Intake **out, Error *error) {
    AUTO(close) int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (bell < 0)
        return error_errno(error, "cannot make an eventfd");
    rd_kafka_conf_t *config;
    int r = make_config(settings, &config, error);
    if (r < 0)
        return r;
    AUTO(free) Intake *intake = xcalloc(1, sizeof *intake);
    rd_kafka_conf_set_opaque(config, intake);
    rd_kafka_conf_set_rebalance_cb(config, on_rebalance);
    r = kafka_client_new(RD_KAFKA_CONSUMER, config, &intake->client, error);
    if (r < 0)
        return r;
    intake->parts = parts;
    intake->bell = fd_take(&bell);
    make_queues(intake);

    intake->rereader =
        rereader_new((RereaderParts){parts.hub, parts.owner, settings, parts.topics, show, intake});
    *out = TAKE(intake);
    return 0;
}

void intake_leave(Intake *intake) {
    rd_kafka_consumer_close(intake->client);
}

void intake_free(Intake *intake) {
    rereader_free(intake->rereader);
    drop_records(intake);
    for (LaneQueue *lane = intake->lanes; lane < intake->lanes + LANE_COUNT; lane++)
        rd_kafka_queue_destroy(lane->queue);
    rd_kafka_queue_destroy(intake->main_queue);
    rd_kafka_destroy(intake->client);
    event_free(intake->ring);
    event_free(intake->schema_retry);
    close(intake->bell);
    buffer_clear(&intake->membership);
    free(intake);
}

rd_kafka_t *intake_client(const Intake *intake) {
    return intake->client;
}

Bytes intake_membership(const Intake *intake) {
    return buffer_bytes(&intake->membership);
}
