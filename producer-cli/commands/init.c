#include "common/base/clock.h"
#include "producer-cli/client/cluster/admin.h"
#include "producer-cli/commands/frame/command.h"

enum {
    DEFAULT_PARTITIONS = 12,
    DEFAULT_REPLICATION = 3,
    COUNT_MAX = 10000,
    SETTLE_TIMEOUT_MS = 20000,
    SETTLE_STEP_US = 50000,
};

static const Option options[] = {
    {"partitions", "N", "Partitions per topic, and so the most workers (default 12)"},
    {"replication", "N", "Copies of each record (default 3, or one per broker if fewer)"},
    {0},
};

/* Leaves `count` alone if the option is absent. */
static int count_option(const Call *call, const char *option, int *count, Error *error) {
    const char *text = call_value(call, option);
    int64_t value;
    if (!text)
        return 0;
    if (integer_parse(text, &value, NULL) < 0 || value < 1 || value > COUNT_MAX)
        return error_set(error, -EINVAL, "--%s: '%s' is not a whole number from 1 to %d", option,
                         text, COUNT_MAX);
    *count = (int)value;
    return 0;
}

/* Adds what an existing topic lacks, and keeps whatever else its operator has set. */
static int mend(Cluster *cluster, TopicPlan plan, int wanted_partitions, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    AdminConfig config;
    int r = admin_read_config(cluster, RD_KAFKA_RESOURCE_TOPIC, plan.name, &arena, &config, error);
    if (r < 0)
        return r;
    printf("%s exists\n", plan.name);
    for (Pair fix; (fix = admin_missing_setting(plan, &config, &arena)).name;) {
        *LIST_ADD(&arena, &config.own) = fix;
        *LIST_ADD(&arena, &config.in_force) = fix;
        if ((r = admin_write_config(cluster, plan.name, config.own, error)) < 0)
            return r;
        printf("  set %s=%s\n", fix.name, fix.value);
    }
    if (plan.compacted || !wanted_partitions)
        return 0;
    int partitions = topic_partition_count(cluster->client, plan.name, error);
    if (partitions < 0)
        return partitions;
    if (partitions > wanted_partitions)
        printf("  keeps its %d partitions, since Kafka cannot remove any\n", partitions);
    if (partitions < wanted_partitions &&
        (r = admin_grow_topic(cluster, plan.name, wanted_partitions, error)) == 0)
        printf("  grew from %d to %d partitions\n", partitions, wanted_partitions);
    return r;
}

/* A new topic is announced before its partitions have leaders. */
static int await_topics(Cluster *cluster, TopicPlans plans, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    int64_t give_up_ms = clock_steady_ms() + SETTLE_TIMEOUT_MS;
    FOR_EACH (plan, plans) {
        int r;
        while ((r = topic_end_offsets(cluster->client, plan->name, &arena, &(Offsets){0}, error)) <
               0) {
            if (clock_steady_ms() > give_up_ms)
                return r;
            usleep(SETTLE_STEP_US);
        }
    }
    return 0;
}

static int init(Call *call, Error *error) {
    int partitions = 0;
    int replication = 0;
    int32_t any_broker;
    AUTO(cluster_free) Cluster *cluster = NULL;
    int r;
    if ((r = count_option(call, "partitions", &partitions, error)) < 0 ||
        (r = count_option(call, "replication", &replication, error)) < 0 ||
        (r = cluster_new(&cluster, call->settings, error)) < 0 ||
        (r = admin_count_brokers(cluster, &any_broker, error)) < 0)
        return r;
    if (!replication)
        replication = r < DEFAULT_REPLICATION ? r : DEFAULT_REPLICATION;

    TopicPlans plans = admin_plan_topics(cluster->topics, &call->arena);
    FOR_EACH (plan, plans) {
        r = admin_create_topic(cluster, *plan, partitions ? partitions : DEFAULT_PARTITIONS,
                               replication, error);
        if (r > 0)
            printf("%s created\n", plan->name);
        if (r < 0 || (r == 0 && (r = mend(cluster, *plan, partitions, error)) < 0))
            return r;
    }
    return await_topics(cluster, plans, error);
}

const Command command_init = {
    .name = "init",
    .summary = "Create Mayfly's Kafka topics",
    .details = "New topics take records of the largest size and keep them for 90 days. It is safe\n"
               "to repeat: an existing topic gains only what it lacks, such as more --partitions.",
    .example = "mayfly init --brokers kafka:9092 --partitions 48 --replication 3",
    .options = {options},
    .run = init,
};
