#include "worker/fleet/kafka/committer.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/pool.h"
#include "common/kafka/fit.h"
#include "worker/fleet/kafka/intake.h"
#include "worker/fleet/work.h"

enum {
    CALL_TIMEOUT_MS = 10000,
    /* Below any broker's limit: a record this small was not refused for its own size. */
    SMALL_RECORD_BYTES = 4096,
};

typedef rd_kafka_topic_partition_list_t PartitionList;
DEFINE_AUTO(PartitionList, rd_kafka_topic_partition_list_destroy)

struct Committer {
    Fleet *fleet;
    Pool *pool;
    char *transactional_id;
    rd_kafka_resp_err_t last_logged;

    /* The errand's, while one is under way. */
    Producer *producer;
    const Commit *commit;
    Buffer membership;
    Mark *marks;
    size_t mark_count;
    int64_t started_us;
    CommitOutcome outcome;
    int failure; /* 0 or a negative errno. */
    rd_kafka_resp_err_t code;
    Error error;
};

/* On the errands' thread. */

static bool should_repeat(Committer *committer, rd_kafka_error_t *failure) {
    if (!failure || !rd_kafka_error_is_retriable(failure) || pool_is_closing(committer->pool))
        return false;
    rd_kafka_error_destroy(failure);
    return true;
}

/* Takes over `failure`. */
static int check(Committer *committer, rd_kafka_error_t *failure, const char *action) {
    if (!failure)
        return 0;
    committer->code = rd_kafka_error_code(failure);
    bool refused = committer->code == RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED ||
                   committer->code == RD_KAFKA_RESP_ERR_INVALID_TRANSACTION_TIMEOUT;
    int r = error_set(&committer->error, refused ? -EPERM : -EIO, "cannot %s: %s", action,
                      rd_kafka_error_string(failure));
    rd_kafka_error_destroy(failure);
    return r;
}

/* A new producer also ends whatever transaction the last one left open. */
static int ensure_producer(Committer *committer) {
    if (committer->producer)
        return 0;
    AUTO(producer_free) Producer *producer = NULL;
    if (producer_new(committer->fleet->settings, committer->transactional_id, &producer,
                     &committer->error) < 0)
        return -EPERM;
    rd_kafka_t *client = producer_client(producer);
    int r = check(committer, rd_kafka_init_transactions(client, CALL_TIMEOUT_MS),
                  "start Kafka transactions (a small cluster needs a lower "
                  "transaction.state.log.replication.factor)");
    if (r < 0)
        return r;
    /* Connect now, so that the first result does not wait for it. */
    AUTO(arena_clear) Arena arena = {0};
    Offsets ends;
    topic_end_offsets(client, wire_topics(committer->fleet->wire)->results, &arena, &ends, NULL);
    committer->producer = TAKE(producer);
    return 0;
}

static PartitionList *list_of(const Fleet *fleet, const Mark *marks, size_t count) {
    PartitionList *list = rd_kafka_topic_partition_list_new((int)count);
    for (const Mark *mark = marks; mark < marks + count; mark++)
        rd_kafka_topic_partition_list_add(list, fleet_topic(fleet, mark->place.lane),
                                          mark->place.partition);
    return list;
}

typedef LIST(Record) Outgoing;

/* This may wait for the blob store, so it comes before the transaction's clock starts. */
static int fit_records(Committer *committer, Arena *arena, Outgoing *records) {
    for (size_t i = 0; i < committer->commit->ticket_count; i++) {
        const Work *work = work_of(committer->commit->tickets[i]);
        *LIST_ADD(arena, records) = work->result;
        *LIST_ADD(arena, records) = work->audit;
    }
    int r = 0;
    for (size_t i = 0; r >= 0 && i < records->count; i++)
        r = record_fit(committer->fleet->wire, committer->producer, &records->items[i], arena,
                       &committer->error);
    return r;
}

/* The broker refuses this unless the generation is still the group's. */
static int send_offsets(Committer *committer) {
    const Commit *commit = committer->commit;
    AUTO(rd_kafka_topic_partition_list_destroy)
    PartitionList *offsets = list_of(committer->fleet, commit->marks, commit->mark_count);
    for (size_t i = 0; i < commit->mark_count; i++) {
        Buffer metadata = {0};
        offsets->elems[i].offset = ledger_encode(&commit->marks[i].ledger, &metadata);
        offsets->elems[i].metadata = metadata.data; /* The list frees it. */
        offsets->elems[i].metadata_size = metadata.size;
    }
    rd_kafka_consumer_group_metadata_t *group;
    rd_kafka_error_t *failure = rd_kafka_consumer_group_metadata_read(
        &group, committer->membership.data, committer->membership.size);
    if (!failure) {
        do
            failure = rd_kafka_send_offsets_to_transaction(producer_client(committer->producer),
                                                           offsets, group, CALL_TIMEOUT_MS);
        while (should_repeat(committer, failure));
        rd_kafka_consumer_group_metadata_destroy(group);
    }
    return check(committer, failure, "commit offsets");
}

static int transact(Committer *committer, Outgoing records) {
    rd_kafka_t *client = producer_client(committer->producer);
    int r = check(committer, rd_kafka_begin_transaction(client), "begin a transaction");
    for (size_t i = 0; r >= 0 && i < records.count; i++)
        r = producer_send(committer->producer, &records.items[i], &committer->error);
    if (r >= 0)
        r = send_offsets(committer);
    if (r < 0)
        return r;
    committer->outcome = COMMIT_UNKNOWN;
    rd_kafka_error_t *failure;
    do
        failure = rd_kafka_commit_transaction(client, CALL_TIMEOUT_MS);
    while (should_repeat(committer, failure));
    return check(committer, failure, "commit a transaction");
}

static void roll_back(Committer *committer) {
    rd_kafka_error_t *failure =
        rd_kafka_abort_transaction(producer_client(committer->producer), CALL_TIMEOUT_MS);
    /* A refused record is the cause, and the failed transaction only its effect. */
    Error refusal;
    int r = producer_flush(committer->producer, 0, &refusal);
    if (r == -EMSGSIZE) {
        committer->failure = r;
        committer->error = refusal;
    }
    if (failure || r == -EINPROGRESS)
        producer_free(TAKE(committer->producer));
    rd_kafka_error_destroy(failure);
}

static void commit_errand(void *context) {
    Committer *committer = context;
    committer->code = RD_KAFKA_RESP_ERR__FAIL;
    committer->outcome = COMMIT_ABORTED;
    AUTO(arena_clear) Arena arena = {0};
    Outgoing records = {0};
    committer->failure = ensure_producer(committer);
    if (committer->failure >= 0)
        committer->failure = fit_records(committer, &arena, &records);
    if (committer->failure < 0)
        return;
    committer->failure = transact(committer, records);
    if (committer->failure < 0)
        roll_back(committer);
    else
        committer->outcome = COMMIT_DONE;
}

/* A read_committed consumer waits here until no transaction holds one of these offsets. */
static int read_marks(Committer *committer) {
    rd_kafka_t *client = intake_client(committer->fleet->intake);
    AUTO(rd_kafka_topic_partition_list_destroy)
    PartitionList *list = list_of(committer->fleet, committer->marks, committer->mark_count);
    committer->code = rd_kafka_committed(client, list, CALL_TIMEOUT_MS);
    for (size_t i = 0; !committer->code && i < committer->mark_count; i++) {
        Mark *mark = &committer->marks[i];
        const rd_kafka_topic_partition_t *found = rd_kafka_topic_partition_list_find(
            list, fleet_topic(committer->fleet, mark->place.lane), mark->place.partition);
        Bytes metadata = {found->metadata, found->metadata_size};
        committer->code = found->err;
        if (ledger_decode(&mark->ledger, found->offset, metadata, &committer->error) < 0)
            return error_wrap(&committer->error, -EPERM, "%s, partition %d", found->topic,
                              found->partition);
    }
    if (!committer->code)
        return 0;
    kafka_error(client, committer->code, "read the committed offsets", &committer->error);
    return -EIO;
}

static void load_errand(void *context) {
    Committer *committer = context;
    committer->failure = ensure_producer(committer);
    if (committer->failure >= 0)
        committer->failure = read_marks(committer);
}

/* On the loop's thread. */

/* -EPERM is a failure that trying again cannot mend. */
static void report_failure(Committer *committer) {
    rd_kafka_resp_err_t code = committer->code;
    bool fenced = code == RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION ||
                  code == RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID ||
                  code == RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS;
    if (committer->failure == -EPERM)
        fleet_fail(committer->fleet, committer->error.text);
    else if (code != committer->last_logged && !committer->fleet->health.lost[SERVICE_KAFKA])
        log_write(fenced ? LEVEL_INFO : LEVEL_WARNING, NULL, "%s; trying again",
                  committer->error.text);
    committer->last_logged = code;
}

/* Otherwise one result that the topic cannot hold would stop all the others for ever. */
static void shrink_largest(Committer *committer) {
    const Commit *commit = committer->commit;
    Work *largest = NULL;
    for (size_t i = 0; i < commit->ticket_count; i++) {
        Work *work = work_of(commit->tickets[i]);
        if (work->audit.value.size > (largest ? largest->audit.value.size : SMALL_RECORD_BYTES))
            largest = work;
    }
    if (largest)
        work_seal_too_large(largest, committer->error.text);
}

static void on_committed(void *context) {
    Committer *committer = context;
    Fleet *fleet = committer->fleet;
    const Commit *commit = committer->commit;
    if (committer->outcome == COMMIT_DONE) {
        committer->last_logged = RD_KAFKA_RESP_ERR_NO_ERROR;
        metrics_observe(&fleet->metrics, METRIC_COMMIT_TIME,
                        clock_steady_us() - committer->started_us);
    } else {
        metrics_count(&fleet->metrics, METRIC_COMMIT_FAILURES, 0);
        report_failure(committer);
        /* If another worker publishes these after all, it is not at these positions. */
        for (size_t i = 0; i < commit->ticket_count; i++) {
            Work *work = work_of(commit->tickets[i]);
            work->result_position.offset = work->audit_position.offset = -1;
        }
    }
    if (committer->failure == -EMSGSIZE)
        shrink_largest(committer);
    delivery_committed(&fleet->delivery, committer->outcome);
    fleet_wake(fleet);
}

static void on_loaded(void *context) {
    Committer *committer = context;
    if (committer->failure < 0)
        report_failure(committer);
    delivery_loaded(&committer->fleet->delivery, committer->failure >= 0);
    fleet_wake(committer->fleet);
}

void committer_commit(void *context, const Commit *commit) {
    Fleet *fleet = context;
    Committer *committer = fleet->committer;
    Bytes membership = intake_membership(fleet->intake);
    committer->membership.size = 0;
    buffer_append(&committer->membership, membership.data, membership.size);
    committer->commit = commit;
    committer->started_us = clock_steady_us();
    pool_submit(committer->pool, commit_errand, on_committed, committer);
}

void committer_load(void *context, Mark *marks, size_t count) {
    Committer *committer = ((Fleet *)context)->committer;
    committer->marks = marks;
    committer->mark_count = count;
    pool_submit(committer->pool, load_errand, on_loaded, committer);
}

Committer *committer_new(Fleet *fleet) {
    Committer *committer = xcalloc(1, sizeof *committer);
    committer->fleet = fleet;
    committer->pool = pool_new(fleet->loop, (PoolOptions){"committer", 1});
    /* Generations do the fencing, so the id need only be unique. ACLs can match its prefix. */
    committer->transactional_id = xasprintf("%s.%s", fleet->settings->group, random_id().hex);
    return committer;
}

void committer_free(Committer *committer) {
    pool_free(committer->pool);
    if (committer->producer)
        producer_free(committer->producer);
    buffer_clear(&committer->membership);
    free(committer->transactional_id);
    free(committer);
}
