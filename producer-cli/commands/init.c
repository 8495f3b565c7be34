#include "common/base/clock.h"
#include "producer-cli/client/cluster/cluster.h"
#include "producer-cli/client/cluster/topic_plan.h"
#include "producer-cli/commands/frame/command.h"

enum {
    DEFAULT_PARTITIONS = 12,
    DEFAULT_REPLICATION = 3,
    COUNT_MAX = 10000,
    SETTLE_TIMEOUT_MS = 20000,
    SETTLE_STEP_US = 50000,
};

static const Option options[] = {
    {"partitions", "N", "Partitions per topic (default 12)"},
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

/* Keeps, of each wish, the best value that the broker would accept. */
static int negotiate(rd_kafka_t *client, NewTopic *topic, TopicWishes wishes, Error *error) {
    topic->config.count = 0;
    FOR_EACH (wish, wishes) {
        int r = -EPERM;
        for (size_t i = 0; r == -EPERM && i < WISH_VALUES_MAX && wish->values[i]; i++) {
            /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it has room for each wish. */
            topic->config.items[topic->config.count++] = (Pair){wish->name, wish->values[i]};
            r = admin_create_topic(client, *topic, true, error);
            topic->config.count -= r == -EPERM;
        }
        if (r < 0 && r != -EPERM)
            return r;
    }
    return 0;
}

static int create(rd_kafka_t *client, TopicPlan plan, int partitions, int replication,
                  Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    NewTopic topic = {plan.name, plan.compacted ? 1 : partitions, replication};
    TopicWishes wishes = topic_wishes(plan, replication, &arena);
    FOR_EACH (wish, wishes)
        *LIST_ADD(&arena, &topic.config) = (Pair){wish->name, wish->values[0]};
    int r = admin_create_topic(client, topic, false, error);
    if (r == -EPERM && (r = negotiate(client, &topic, wishes, error)) == 0)
        r = admin_create_topic(client, topic, false, error);
    if (r <= 0)
        return r;
    printf("%s created\n", plan.name);
    FOR_EACH (wish, wishes) {
        const char *got = pairs_find(topic.config, wish->name);
        if (got != wish->values[0])
            printf("  %s is %s, since Kafka refuses %s\n", wish->name,
                   got ? got : "the broker's default", wish->values[0]);
    }
    return r;
}

static int grant(rd_kafka_t *client, const char *topic, const TopicWish *wish, AdminConfig *config,
                 Arena *arena, Error *error) {
    int r = 0;
    for (size_t i = 0; i < WISH_VALUES_MAX && wish->values[i] &&
                       topic_wish_improves(wish, wish->values[i], config);
         i++) {
        *LIST_ADD(arena, &config->own) = (Pair){wish->name, wish->values[i]};
        if ((r = admin_write_config(client, topic, config->own, error)) == 0)
            printf("  set %s=%s\n", wish->name, wish->values[i]);
        if (r != -EPERM)
            return r;
        config->own.count--;
    }
    return topic_wish_is_harmed(wish, config) ? r : 0;
}

/* Adds what an existing topic lacks, and keeps whatever else its operator has set. */
static int mend(Cluster *cluster, TopicPlan plan, int wanted_partitions, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    AdminConfig config;
    int replicas = admin_count_replicas(cluster->client, plan.name, error);
    int r = replicas < 0 ? replicas
                         : admin_read_config(cluster->client, plan.name, &arena, &config, error);
    if (r < 0)
        return r;
    printf("%s exists\n", plan.name);
    TopicWishes wishes = topic_wishes(plan, replicas, &arena);
    FOR_EACH (wish, wishes)
        if ((r = grant(cluster->client, plan.name, wish, &config, &arena, error)) < 0)
            return r;
    if (plan.compacted || !wanted_partitions)
        return 0;
    int partitions = topic_partition_count(cluster->client, plan.name, error);
    if (partitions < 0)
        return partitions;
    if (partitions > wanted_partitions)
        printf("  keeps its %d partitions, since Kafka cannot remove any\n", partitions);
    if (partitions < wanted_partitions &&
        (r = admin_grow_topic(cluster->client, plan.name, wanted_partitions, error)) == 0)
        printf("  grew from %d to %d partitions\n", partitions, wanted_partitions);
    return r;
}

/* A new topic is announced before its partitions have leaders. */
static int await_topic(rd_kafka_t *client, const char *topic, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    int64_t give_up_ms = clock_steady_ms() + SETTLE_TIMEOUT_MS;
    int r;
    while ((r = topic_end_offsets(client, topic, &arena, &(Offsets){0}, error)) < 0 &&
           clock_steady_ms() < give_up_ms)
        usleep(SETTLE_STEP_US);
    return r;
}

static int init(Call *call, Error *error) {
    int partitions = 0;
    int replication = 0;
    AUTO(cluster_free) Cluster *cluster = NULL;
    int r;
    if ((r = count_option(call, "partitions", &partitions, error)) < 0 ||
        (r = count_option(call, "replication", &replication, error)) < 0 ||
        (r = cluster_new(&cluster, call->settings, error)) < 0)
        return r;
    /* This words an unreachable cluster best. That topics are missing is no matter here. */
    r = topics_check(cluster->topics, cluster->client, error);
    if ((r < 0 && r != -ENOENT) || (r = admin_count_brokers(cluster->client, error)) < 0)
        return r;
    if (!replication)
        replication = r < DEFAULT_REPLICATION ? r : DEFAULT_REPLICATION;

    TopicPlans plans = topic_plans(cluster->topics, &call->arena);
    FOR_EACH (plan, plans) {
        r = create(cluster->client, *plan, partitions ? partitions : DEFAULT_PARTITIONS,
                   replication, error);
        /* Another init may have made it a moment ago. */
        if (r == 0 && (r = await_topic(cluster->client, plan->name, error)) == 0)
            r = mend(cluster, *plan, partitions, error);
        if (r < 0)
            return r;
    }
    FOR_EACH (plan, plans)
        if ((r = await_topic(cluster->client, plan->name, error)) < 0)
            return r;
    return 0;
}

const Command command_init = {
    .name = "init",
    .summary = "Create Mayfly's Kafka topics",
    .details = "New topics keep records for 90 days, on two brokers at least where there are two.\n"
               "It is safe to repeat: an existing topic gains only what it lacks, such as a\n"
               "setting that guards against loss, or more --partitions.",
    .example = "mayfly init --brokers kafka:9092 --partitions 48 --replication 3",
    .options = {options},
    .run = init,
};
