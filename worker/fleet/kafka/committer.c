#include "worker/fleet/kafka/committer.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/pool.h"
#include "common/kafka/fit.h"
#include "worker/fleet/kafka/rebuild.h"
#include "worker/fleet/work.h"

enum {
    CALL_TIMEOUT_MS = 10000,
    /* Below any broker's limit: a record this small was not refused for its own size. */
    SMALL_RECORD_BYTES = 4096,
};

struct Committer {
    CommitterParts parts;
    Pool *pool;
    char *transactional_id;
    rd_kafka_resp_err_t last_logged;

    /* The thread's, while a transaction or a load is under way. */
    Producer *producer;
    const Commit *commit;
    Buffer membership;
    Mark *marks;
    size_t mark_count;
    int64_t started_us;
    CommitOutcome outcome;
    bool replaced; /* The load found a log that had changed. */
    int failure;   /* 0 or a negative errno. */
    rd_kafka_resp_err_t code;
    Error error;
    Audited *audited; /* For the partitions whose ledgers need it. */
    size_t audited_count;
    unsigned audited_for; /* The assignment. */

    /* Notes have a thread of their own, so that a job need not wait for a transaction. */
    Pool *note_pool;
    const Mark *noted;
    size_t noted_count;
    int note_failure;
    Error note_error;
};

/* On the pools' threads. */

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
    if (producer_new(committer->parts.settings, committer->transactional_id, &producer,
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
    topic_end_offsets(client, wire_topics(committer->parts.wire)->results, &arena, &ends, NULL);
    committer->producer = TAKE(producer);
    return 0;
}

typedef LIST(Record) Outgoing;

/* This may wait for the blob store, so it comes before the transaction's clock starts. */
static int fit_records(Committer *committer, Arena *arena, Outgoing *records) {
    for (size_t i = 0; i < committer->commit->entry_count; i++) {
        const Work *work = work_of_entry(committer->commit->entries[i]);
        *LIST_ADD(arena, records) = work->result;
        *LIST_ADD(arena, records) = work->audit;
    }
    int r = 0;
    for (size_t i = 0; r >= 0 && i < records->count; i++)
        r = record_fit(committer->parts.wire, committer->producer, &records->items[i], arena,
                       &committer->error);
    return r;
}

/* The broker refuses this unless the generation is still the group's. */
static int send_offsets(Committer *committer, const Mark *marks, size_t count) {
    AUTO(rd_kafka_topic_partition_list_destroy)
    PartitionList *offsets = partition_list_of(wire_topics(committer->parts.wire), marks, count);
    for (size_t i = 0; i < count; i++) {
        Buffer metadata = {0};
        offsets->elems[i].offset = ledger_encode(&marks[i].ledger, &metadata);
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

static int transact(Committer *committer, Outgoing records, const Mark *marks, size_t count) {
    rd_kafka_t *client = producer_client(committer->producer);
    int r = check(committer, rd_kafka_begin_transaction(client), "begin a transaction");
    for (size_t i = 0; r >= 0 && i < records.count; i++)
        r = producer_send(committer->producer, &records.items[i], &committer->error);
    if (r >= 0)
        r = send_offsets(committer, marks, count);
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

static int publish(Committer *committer, Outgoing records, const Mark *marks, size_t count) {
    committer->failure = transact(committer, records, marks, count);
    if (committer->failure < 0)
        roll_back(committer);
    else
        committer->outcome = COMMIT_DONE;
    return committer->failure;
}

static void commit_errand(void *context) {
    Committer *committer = context;
    const OwnerRequest *request = &committer->commit->request;
    AUTO(arena_clear) Arena arena = {0};
    Outgoing records = {0};
    committer->failure = ensure_producer(committer);
    if (committer->failure >= 0)
        committer->failure = fit_records(committer, &arena, &records);
    if (committer->failure >= 0)
        publish(committer, records, request->marks, request->mark_count);
}

/* A read_committed consumer waits here until no transaction holds one of these offsets. */
static int read_ledgers(Committer *committer, bool *missing) {
    rd_kafka_t *client = committer->parts.consumer;
    const Topics *topics = wire_topics(committer->parts.wire);
    AUTO(rd_kafka_topic_partition_list_destroy)
    PartitionList *list = partition_list_of(topics, committer->marks, committer->mark_count);
    committer->code = rd_kafka_committed(client, list, CALL_TIMEOUT_MS);
    for (size_t i = 0; !committer->code && i < committer->mark_count; i++) {
        Mark *mark = &committer->marks[i];
        const rd_kafka_topic_partition_t *found = partition_list_find(list, topics, mark->place);
        Bytes metadata = {found->metadata, found->metadata_size};
        committer->code = found->err;
        missing[i] = found->offset < 0;
        if (ledger_decode(&mark->ledger, found->offset, metadata, &committer->error) < 0)
            return error_wrap(&committer->error, -EPERM, "%s, partition %d", found->topic,
                              found->partition);
    }
    if (!committer->code)
        return 0;
    kafka_error(client, committer->code, "read the committed offsets", &committer->error);
    return -EIO;
}

/* If Kafka gives no answer now, the watch finds a change later. */
static void find_changed_logs(Committer *committer, bool *unfit) {
    Mark *marks = committer->marks;
    AUTO(free) LogCheck *checks = xcalloc(committer->mark_count + 1, sizeof *checks);
    for (size_t i = 0; i < committer->mark_count; i++)
        checks[i] = (LogCheck){marks[i].place, marks[i].ledger.next, marks[i].notes.witness};
    notebook_check(committer->parts.notebook, checks, committer->mark_count);
    for (size_t i = 0; i < committer->mark_count; i++) {
        if (!checks[i].changed)
            continue;
        log_warning("partition %d of %s was recreated or truncated; rebuilding its ledger",
                    marks[i].place.partition,
                    topics_lane(wire_topics(committer->parts.wire), marks[i].place.lane));
        marks[i].notes = (Notes){0};
        unfit[i] = committer->replaced = true;
    }
}

static const Audited *find_audited(const Committer *committer, Place place) {
    for (size_t i = 0; i < committer->audited_count; i++)
        if (place_equal(committer->audited[i].place, place))
            return &committer->audited[i];
    return NULL;
}

static void forget_audited(Committer *committer) {
    while (committer->audited_count)
        free(committer->audited[--committer->audited_count].bits);
}

static int read_audited(Committer *committer, const bool *unfit) {
    const CommitterParts *parts = &committer->parts;
    const Mark *marks = committer->marks;
    bool lacking = false;
    for (size_t i = 0; i < committer->mark_count; i++)
        lacking |= unfit[i] || (ledger_needs_audit(&marks[i].ledger) &&
                                !find_audited(committer, marks[i].place));
    if (!lacking)
        return 0;
    forget_audited(committer);
    committer->audited = xrealloc(committer->audited, committer->mark_count, sizeof(Audited));
    size_t count = 0;
    for (size_t i = 0; i < committer->mark_count; i++)
        if (unfit[i] || ledger_needs_audit(&marks[i].ledger))
            committer->audited[count++] = (Audited){marks[i].place};
    RebuildParts rebuild = {parts->settings, parts->wire, parts->notebook, committer->pool};
    int r = audited_read(rebuild, committer->audited, count, &committer->error);
    committer->audited_count = r < 0 ? 0 : count;
    return r;
}

/* The old witness goes last: until then, any other owner would rebuild the ledger too. */
static int mend_ledgers(Committer *committer, const bool *unfit) {
    const CommitterParts *parts = &committer->parts;
    AUTO(free) Mark *marks = xcalloc(committer->mark_count + 1, sizeof *marks);
    size_t count = 0;
    for (size_t i = 0; i < committer->mark_count; i++)
        if (unfit[i])
            marks[count++] = committer->marks[i];
    if (!count)
        return 0;
    for (size_t i = 0; i < count; i++)
        audited_to_ledger(find_audited(committer, marks[i].place), &marks[i].ledger);
    int r = publish(committer, (Outgoing){0}, marks, count);
    if (r >= 0 && committer->replaced)
        r = notebook_write(parts->notebook, marks, count, &committer->error);
    for (size_t i = 0, next = 0; i < committer->mark_count; i++)
        if (unfit[i])
            committer->marks[i] = marks[next++];
    return r;
}

static void load_errand(void *context) {
    Committer *committer = context;
    AUTO(free) bool *unfit = xcalloc(committer->mark_count + 1, sizeof *unfit);
    int r = ensure_producer(committer);
    if (r >= 0)
        r = read_ledgers(committer, unfit);
    if (r >= 0)
        r = notebook_read(committer->parts.notebook, committer->marks, committer->mark_count,
                          &committer->error);
    if (r >= 0) {
        find_changed_logs(committer, unfit);
        r = read_audited(committer, unfit);
    }
    if (r >= 0)
        r = mend_ledgers(committer, unfit);
    committer->failure = r == -EACCES ? -EPERM : r;
}

static void note_errand(void *context) {
    Committer *committer = context;
    committer->note_failure = notebook_write(committer->parts.notebook, committer->noted,
                                             committer->noted_count, &committer->note_error);
}

/* On the loop's thread. */

/* -EPERM is a failure that trying again cannot mend. */
static void report_failure(Committer *committer) {
    rd_kafka_resp_err_t code = committer->code;
    bool fenced = code == RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION ||
                  code == RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID ||
                  code == RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS;
    if (committer->failure == -EPERM)
        hub_fail(committer->parts.hub, committer->error.text);
    else if (code != committer->last_logged && !committer->parts.hub->health.lost[SERVICE_KAFKA])
        log_write(fenced ? LEVEL_INFO : LEVEL_WARNING, NULL, "%s; trying again",
                  committer->error.text);
    committer->last_logged = code;
}

/* Otherwise one result that the topic cannot hold would stop all the others for ever. */
static void shrink_largest(Committer *committer) {
    const Commit *commit = committer->commit;
    Work *largest = NULL;
    for (size_t i = 0; i < commit->entry_count; i++) {
        Work *work = work_of_entry(commit->entries[i]);
        if (work->audit.value.size > (largest ? largest->audit.value.size : SMALL_RECORD_BYTES))
            largest = work;
    }
    if (largest)
        work_seal_too_large(largest, committer->error.text);
}

static void on_committed(void *context) {
    Committer *committer = context;
    Hub *hub = committer->parts.hub;
    const Commit *commit = committer->commit;
    if (committer->outcome == COMMIT_DONE) {
        committer->last_logged = RD_KAFKA_RESP_ERR_NO_ERROR;
        metrics_observe(&hub->metrics, METRIC_COMMIT_TIME,
                        clock_steady_us() - committer->started_us);
    } else {
        metrics_count(&hub->metrics, METRIC_COMMIT_FAILURES, 0);
        report_failure(committer);
        /* If another worker publishes these after all, it is not at these positions. */
        for (size_t i = 0; i < commit->entry_count; i++) {
            Work *work = work_of_entry(commit->entries[i]);
            work->result_position.offset = work->audit_position.offset = -1;
        }
    }
    if (committer->failure == -EMSGSIZE)
        shrink_largest(committer);
    owner_committed(committer->parts.owner, committer->outcome);
    hub_wake(hub);
}

static void on_loaded(void *context) {
    Committer *committer = context;
    LoadOutcome outcome = LOAD_FAILED;
    if (committer->failure < 0) {
        report_failure(committer);
    } else {
        outcome = committer->replaced ? LOAD_REPLACED : LOAD_DONE;
        committer->replaced = false;
    }
    owner_loaded(committer->parts.owner, outcome);
    hub_wake(committer->parts.hub);
}

static void on_noted(void *context) {
    Committer *committer = context;
    if (committer->note_failure == -EACCES)
        hub_fail(committer->parts.hub, committer->note_error.text);
    else if (committer->note_failure < 0)
        log_debug("%s; trying again", committer->note_error.text);
    owner_noted(committer->parts.owner, committer->note_failure >= 0);
    hub_wake(committer->parts.hub);
}

static void prepare(Committer *committer, Bytes membership) {
    committer->membership.size = 0;
    buffer_append(&committer->membership, membership.data, membership.size);
    committer->code = RD_KAFKA_RESP_ERR__FAIL;
    committer->outcome = COMMIT_ABORTED;
    committer->started_us = clock_steady_us();
}

void committer_commit(Committer *committer, const Commit *commit, Bytes membership) {
    prepare(committer, membership);
    committer->commit = commit;
    pool_submit(committer->pool, commit_errand, on_committed, committer);
}

void committer_load(Committer *committer, Mark *marks, size_t count, Bytes membership) {
    prepare(committer, membership);
    if (committer->audited_for != committer->parts.owner->assignment)
        forget_audited(committer);
    committer->audited_for = committer->parts.owner->assignment;
    committer->marks = marks;
    committer->mark_count = count;
    pool_submit(committer->pool, load_errand, on_loaded, committer);
}

bool committer_is_audited(const Committer *committer, Place place, int64_t offset) {
    const OwnedPartition *partition = owner_partition(committer->parts.owner, place);
    if (!partition || offset >= partition->mark.ledger.audited_until)
        return false;
    const Audited *audited = find_audited(committer, place);
    return audited && audited_has(audited, offset);
}

void committer_note(Committer *committer, const Mark *marks, size_t count) {
    committer->noted = marks;
    committer->noted_count = count;
    pool_submit(committer->note_pool, note_errand, on_noted, committer);
}

Committer *committer_new(CommitterParts parts) {
    Committer *committer = xcalloc(1, sizeof *committer);
    committer->parts = parts;
    committer->pool = pool_new(parts.hub->loop, (PoolOptions){"committer", 1});
    committer->note_pool = pool_new(parts.hub->loop, (PoolOptions){"notes", 1});
    /* Generations do the fencing, so the id need only be unique. ACLs can match its prefix. */
    committer->transactional_id = xasprintf("%s.%s", parts.settings->group, random_id().hex);
    return committer;
}

void committer_free(Committer *committer) {
    pool_free(committer->pool);
    pool_free(committer->note_pool);
    if (committer->producer)
        producer_free(committer->producer);
    buffer_clear(&committer->membership);
    forget_audited(committer);
    free(committer->audited);
    free(committer->transactional_id);
    free(committer);
}
