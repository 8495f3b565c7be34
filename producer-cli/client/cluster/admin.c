#include "producer-cli/client/cluster/admin.h"

#include <string.h>

#include "common/base/text.h"

/* Making a topic on a busy cluster takes longer than an ordinary request. */
enum { ADMIN_TIMEOUT_MS = 30000 };

/* One admin request and its reply. */
typedef struct Request {
    rd_kafka_t *client;
    rd_kafka_AdminOptions_t *options;
    rd_kafka_queue_t *queue;
    rd_kafka_event_t *reply;
} Request;

static Request request_begin(const Cluster *cluster, rd_kafka_admin_op_t operation) {
    Request request = {cluster->client, rd_kafka_AdminOptions_new(cluster->client, operation),
                       rd_kafka_queue_new(cluster->client)};
    rd_kafka_AdminOptions_set_request_timeout(request.options, ADMIN_TIMEOUT_MS, NULL, 0);
    return request;
}

static int request_wait(Request *request, const char *action, Error *error) {
    request->reply = rd_kafka_queue_poll(request->queue, -1);
    rd_kafka_resp_err_t code = rd_kafka_event_error(request->reply);
    return code ? kafka_error(request->client, code, action, error) : 0;
}

static void request_end_at_exit(Request *request) {
    rd_kafka_event_destroy(request->reply);
    rd_kafka_queue_destroy(request->queue);
    rd_kafka_AdminOptions_destroy(request->options);
}

static int refused(const char *action, rd_kafka_resp_err_t code, const char *detail, Error *error) {
    return error_set(error, -EIO, "Kafka refused to %s: %s", action,
                     detail ? detail : rd_kafka_err2str(code));
}

TopicPlans admin_plan_topics(const Topics *topics, Arena *arena) {
    TopicPlans plans = {0};
    *LIST_ADD(arena, &plans) = (TopicPlan){topics->jobs};
    *LIST_ADD(arena, &plans) = (TopicPlan){topics->interactive};
    *LIST_ADD(arena, &plans) = (TopicPlan){topics->results};
    if (!text_equal(topics->audit, topics->results))
        *LIST_ADD(arena, &plans) = (TopicPlan){topics->audit};
    *LIST_ADD(arena, &plans) = (TopicPlan){topics->schemas, true};
    *LIST_ADD(arena, &plans) = (TopicPlan){topics->batches, true};
    return plans;
}

int admin_count_brokers(Cluster *cluster, int32_t *any_id, Error *error) {
    /* This words an unreachable cluster best. That topics are missing is no matter here. */
    int r = topics_check(cluster->topics, cluster->client, error);
    if (r < 0 && r != -ENOENT)
        return r;
    const rd_kafka_metadata_t *metadata;
    rd_kafka_resp_err_t code =
        rd_kafka_metadata(cluster->client, 0, NULL, &metadata, KAFKA_TIMEOUT_MS);
    if (code)
        return kafka_error(cluster->client, code, "list the brokers", error);
    int count = metadata->broker_cnt;
    *any_id = count ? metadata->brokers[0].id : 0;
    rd_kafka_metadata_destroy(metadata);
    return count;
}

static void configure(rd_kafka_NewTopic_t *topic, TopicPlan plan, Arena *arena) {
    if (plan.compacted) {
        rd_kafka_NewTopic_set_config(topic, "cleanup.policy", "compact");
        /* Only closed segments are compacted, and these topics are read whole. */
        rd_kafka_NewTopic_set_config(topic, "segment.bytes", "1048576");
        rd_kafka_NewTopic_set_config(topic, "min.cleanable.dirty.ratio", "0.1");
        return;
    }
    rd_kafka_NewTopic_set_config(topic, "cleanup.policy", "delete");
    rd_kafka_NewTopic_set_config(topic, "max.message.bytes",
                                 arena_printf(arena, "%d", KAFKA_MESSAGE_MAX_BYTES));
    rd_kafka_NewTopic_set_config(topic, "retention.ms",
                                 arena_printf(arena, "%lld", (long long)RETENTION_MS));
}

int admin_create_topic(Cluster *cluster, TopicPlan plan, int partitions, int replication,
                       Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    const char *action = arena_printf(&arena, "create %s", plan.name);
    char problem[256];
    rd_kafka_NewTopic_t *topic = rd_kafka_NewTopic_new(plan.name, plan.compacted ? 1 : partitions,
                                                       replication, problem, sizeof problem);
    if (!topic)
        return refused(action, 0, problem, error);
    configure(topic, plan, &arena);
    AUTO(request_end) Request request = request_begin(cluster, RD_KAFKA_ADMIN_OP_CREATETOPICS);
    rd_kafka_CreateTopics(request.client, &topic, 1, request.options, request.queue);
    rd_kafka_NewTopic_destroy(topic);
    int r = request_wait(&request, action, error);
    if (r < 0)
        return r;
    size_t count;
    const rd_kafka_topic_result_t *result = rd_kafka_CreateTopics_result_topics(
        rd_kafka_event_CreateTopics_result(request.reply), &count)[0];
    rd_kafka_resp_err_t code = rd_kafka_topic_result_error(result);
    if (code && code != RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS)
        return refused(action, code, rd_kafka_topic_result_error_string(result), error);
    return !code;
}

int admin_grow_topic(Cluster *cluster, const char *topic, int partitions, Error *error) {
    AUTO(free) char *action = xasprintf("add partitions to %s", topic);
    char problem[256];
    rd_kafka_NewPartitions_t *growth =
        rd_kafka_NewPartitions_new(topic, (size_t)partitions, problem, sizeof problem);
    if (!growth)
        return refused(action, 0, problem, error);
    AUTO(request_end) Request request = request_begin(cluster, RD_KAFKA_ADMIN_OP_CREATEPARTITIONS);
    rd_kafka_CreatePartitions(request.client, &growth, 1, request.options, request.queue);
    rd_kafka_NewPartitions_destroy(growth);
    int r = request_wait(&request, action, error);
    if (r < 0)
        return r;
    size_t count;
    const rd_kafka_topic_result_t *result = rd_kafka_CreatePartitions_result_topics(
        rd_kafka_event_CreatePartitions_result(request.reply), &count)[0];
    rd_kafka_resp_err_t code = rd_kafka_topic_result_error(result);
    return code ? refused(action, code, rd_kafka_topic_result_error_string(result), error) : 0;
}

static int check_resource(const rd_kafka_ConfigResource_t *resource, const char *action,
                          Error *error) {
    rd_kafka_resp_err_t code = rd_kafka_ConfigResource_error(resource);
    return code ? refused(action, code, rd_kafka_ConfigResource_error_string(resource), error) : 0;
}

int admin_read_config(Cluster *cluster, rd_kafka_ResourceType_t type, const char *name,
                      Arena *arena, AdminConfig *config, Error *error) {
    const char *action = arena_printf(arena, "describe %s", name);
    rd_kafka_ConfigResource_t *resource = rd_kafka_ConfigResource_new(type, name);
    AUTO(request_end) Request request = request_begin(cluster, RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS);
    rd_kafka_DescribeConfigs(request.client, &resource, 1, request.options, request.queue);
    rd_kafka_ConfigResource_destroy(resource);
    int r = request_wait(&request, action, error);
    if (r < 0)
        return r;
    size_t count;
    const rd_kafka_ConfigResource_t *result = rd_kafka_DescribeConfigs_result_resources(
        rd_kafka_event_DescribeConfigs_result(request.reply), &count)[0];
    if ((r = check_resource(result, action, error)) < 0)
        return r;

    *config = (AdminConfig){0};
    const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(result, &count);
    for (size_t i = 0; i < count; i++) {
        Pair pair = {arena_text(arena, rd_kafka_ConfigEntry_name(entries[i])),
                     arena_text(arena, rd_kafka_ConfigEntry_value(entries[i]))};
        *LIST_ADD(arena, &config->in_force) = pair;
        if (rd_kafka_ConfigEntry_source(entries[i]) == RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG)
            *LIST_ADD(arena, &config->own) = pair;
    }
    return 0;
}

int64_t admin_config_number(const AdminConfig *config, const char *name) {
    const char *text = pairs_find(config->in_force, name);
    int64_t number;
    return text && integer_parse(text, &number, NULL) == 0 ? number : -1;
}

Pair admin_missing_setting(TopicPlan plan, const AdminConfig *config, Arena *arena) {
    const char *policy = pairs_find(config->in_force, "cleanup.policy");
    /* Compaction would drop a job whose id is used again in another batch. */
    if (policy && plan.compacted != (strstr(policy, "compact") != NULL))
        return (Pair){"cleanup.policy", plan.compacted ? "compact" : "delete"};
    if (!plan.compacted &&
        admin_config_number(config, "max.message.bytes") < KAFKA_MESSAGE_MAX_BYTES)
        return (Pair){"max.message.bytes", arena_printf(arena, "%d", KAFKA_MESSAGE_MAX_BYTES)};
    return (Pair){0};
}

int admin_write_config(Cluster *cluster, const char *topic, Pairs own, Error *error) {
    AUTO(free) char *action = xasprintf("configure %s", topic);
    rd_kafka_ConfigResource_t *resource =
        rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic);
    FOR_EACH (pair, own)
        if (pairs_find(own, pair->name) == pair->value)
            rd_kafka_ConfigResource_set_config(resource, pair->name, pair->value);
    AUTO(request_end) Request request = request_begin(cluster, RD_KAFKA_ADMIN_OP_ALTERCONFIGS);
    rd_kafka_AlterConfigs(request.client, &resource, 1, request.options, request.queue);
    rd_kafka_ConfigResource_destroy(resource);
    int r = request_wait(&request, action, error);
    if (r < 0)
        return r;
    size_t count;
    return check_resource(rd_kafka_AlterConfigs_result_resources(
                              rd_kafka_event_AlterConfigs_result(request.reply), &count)[0],
                          action, error);
}
