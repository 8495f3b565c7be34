/* Whether Kafka keeps what it has acknowledged, and whether the workers' ledgers fit the topics. */
#include "common/base/text.h"
#include "common/kafka/notebook.h"
#include "producer-cli/client/cluster/backlog.h"
#include "producer-cli/client/cluster/topic_plan.h"
#include "producer-cli/commands/doctor/checkup.h"

static bool check_safety(Checkup *checkup, TopicPlan plan, const AdminConfig *config, int replicas,
                         int brokers, Arena *arena) {
    size_t failures = checkup->findings[FINDING_FAILURE];
    if (replicas == 1 && brokers > 1)
        checkup_report(checkup, FINDING_FAILURE, plan.name,
                       "a partition has only one replica, so its records are lost with that "
                       "broker. Fix: add replicas with kafka-reassign-partitions");
    TopicWishes wishes = topic_wishes(plan, replicas, arena);
    FOR_EACH (wish, wishes)
        if (topic_wish_is_harmed(wish, config))
            checkup_report(checkup, FINDING_FAILURE, plan.name,
                           "%s is %s, so %s. Fix: run 'mayfly init'", wish->name,
                           pairs_find(config->in_force, wish->name), wish->harm);
    return checkup->findings[FINDING_FAILURE] == failures;
}

/* Returns how long the topic keeps records, or 0 if that is not known. */
static int64_t check_topic(Checkup *checkup, rd_kafka_t *client, TopicPlan plan, int brokers) {
    AUTO(arena_clear) Arena arena = {0};
    AdminConfig config;
    Error error;
    int partitions = topic_partition_count(client, plan.name, &error);
    int replicas = partitions < 0 ? partitions : admin_count_replicas(client, plan.name, &error);
    if (replicas < 0 || admin_read_config(client, plan.name, &arena, &config, &error) < 0) {
        checkup_report(checkup, replicas < 0 ? FINDING_FAILURE : FINDING_WARNING, plan.name, "%s",
                       error.text);
        return 0;
    }
    int64_t retention_ms = admin_config_number(&config, "retention.ms");
    int64_t record_bytes = admin_config_number(&config, "max.message.bytes");
    bool safe = check_safety(checkup, plan, &config, replicas, brokers, &arena);
    if (safe && plan.compacted)
        checkup_report(checkup, FINDING_OK, plan.name, "compacted");
    else if (safe && retention_ms >= 0 && retention_ms < RETENTION_MS)
        checkup_report(checkup, FINDING_WARNING, plan.name,
                       "records are deleted after %s. Fix: set retention.ms to %lld, for 90 days",
                       duration_text(retention_ms).text, (long long)RETENTION_MS);
    else if (safe)
        checkup_report(checkup, FINDING_OK, plan.name, "%d partitions, kept for %s", partitions,
                       retention_ms < 0 ? "ever" : duration_text(retention_ms).text);
    if (!plan.compacted && record_bytes > 0 && record_bytes < (int64_t)RECORD_MAX_BYTES &&
        !checkup->settings->blob_store)
        checkup_report(checkup, FINDING_WARNING, plan.name,
                       "records over %s go through the blob store. Fix: set blob-store to one "
                       "that clients and workers share",
                       size_text(record_bytes).text);
    return retention_ms < 0 ? INT64_MAX : retention_ms;
}

/* Kafka's own topics hold the ledgers, and say which transactions count. */
static void check_internal_topics(Checkup *checkup, rd_kafka_t *client) {
    static const char *const names[] = {"__consumer_offsets", "__transaction_state"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (admin_count_replicas(client, names[i], NULL) == 1)
            checkup_report(checkup, FINDING_FAILURE, names[i],
                           "a partition has only one replica, so no result is committed without "
                           "that broker. Fix: add replicas with kafka-reassign-partitions");
}

/* Returns how many job partitions no longer hold the records that the workers saw in them. */
static int count_replaced(Cluster *cluster, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    LIST(Mark) marks = {0};
    for (Lane lane = 0; lane <= LANE_INTERACTIVE; lane++) {
        int count =
            topic_partition_count(cluster->client, topics_lane(cluster->topics, lane), error);
        if (count < 0)
            return count;
        for (int i = 0; i < count; i++)
            LIST_ADD(&arena, &marks)->place = (Place){lane, i};
    }
    AUTO(notebook_free) Notebook *notebook = NULL;
    int r = notebook_new(cluster->settings, cluster->topics, &notebook, error);
    if (r < 0 || (r = notebook_read(notebook, marks.items, marks.count, error)) < 0)
        return r;
    LogCheck *checks = arena_alloc(&arena, marks.count, sizeof *checks);
    for (size_t i = 0; i < marks.count; i++)
        checks[i] = (LogCheck){marks.items[i].place, 0, marks.items[i].notes.witness};
    if (notebook_check(notebook, checks, marks.count) < 0)
        return error_set(error, -EIO, "Kafka does not say what the job partitions hold");
    int replaced = 0;
    for (size_t i = 0; i < marks.count; i++)
        replaced += checks[i].changed;
    return replaced;
}

static void check_ledgers(Checkup *checkup, Cluster *cluster) {
    Backlog backlog;
    Error error;
    int replaced = count_replaced(cluster, &error);
    if (replaced < 0 || backlog_read(cluster, &backlog, &error) < 0)
        checkup_report(checkup, FINDING_FAILURE, "offsets", "%s", error.text);
    else if (backlog.overrun_count)
        checkup_report(
            checkup, FINDING_FAILURE, "offsets",
            "the workers' ledger is past the end of %d of the job partitions, so a topic was "
            "recreated or lost records. Fix: restart the workers, which repair it as they start",
            backlog.overrun_count);
    else if (replaced)
        checkup_report(
            checkup, FINDING_FAILURE, "offsets",
            "%d of the job partitions hold other records than the workers saw, so a topic was "
            "recreated or lost records. Fix: restart the workers, which repair it as they start",
            replaced);
    else
        checkup_report(checkup, FINDING_OK, "offsets", "the ledgers match the job topics");
}

bool checkup_topics(Checkup *checkup, Cluster *cluster) {
    const Topics *topics = cluster->topics;
    Error error;
    int brokers = topics_check(topics, cluster->client, &error);
    if (brokers < 0 || (brokers = admin_count_brokers(cluster->client, &error)) < 0) {
        checkup_report(checkup, FINDING_FAILURE, "Kafka", "%s", error.text);
        return false;
    }
    checkup_report(checkup, FINDING_OK, "Kafka", "%d broker%s at %s%s", brokers,
                   brokers == 1 ? "" : "s", checkup->settings->brokers,
                   brokers == 1 ? ", whose disk holds the only copy of each record" : "");
    AUTO(arena_clear) Arena arena = {0};
    TopicPlans plans = topic_plans(topics, &arena);
    int64_t jobs_ms = 0, audit_ms = 0;
    FOR_EACH (plan, plans) {
        int64_t retention_ms = check_topic(checkup, cluster->client, *plan, brokers);
        if ((plan->name == topics->jobs || plan->name == topics->interactive) &&
            retention_ms > jobs_ms)
            jobs_ms = retention_ms;
        if (text_equal(plan->name, topics->audit))
            audit_ms = retention_ms;
    }
    if (audit_ms && audit_ms < jobs_ms)
        checkup_report(checkup, FINDING_FAILURE, topics->audit,
                       "audit records expire before jobs do, so old jobs can run again once an "
                       "idle group has lost its offsets. Fix: raise this topic's retention.ms");
    if (brokers > 1)
        check_internal_topics(checkup, cluster->client);
    check_ledgers(checkup, cluster);
    return true;
}
