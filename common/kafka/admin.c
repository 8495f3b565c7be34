#include "common/kafka/admin.h"

#include <limits.h>
#include <sys/param.h>

/* Making a topic on a busy cluster takes longer than an ordinary request. */
enum { ADMIN_TIMEOUT_MS = 30000 };

/* One admin request and its reply. */
typedef struct AdminRequest {
    rd_kafka_t *client;
    rd_kafka_AdminOptions_t *options;
    rd_kafka_queue_t *queue;
    rd_kafka_event_t *reply;
} AdminRequest;

static AdminRequest request_begin(rd_kafka_t *client, rd_kafka_admin_op_t operation) {
    AdminRequest request = {client, rd_kafka_AdminOptions_new(client, operation),
                            rd_kafka_queue_new(client)};
    rd_kafka_AdminOptions_set_request_timeout(request.options, ADMIN_TIMEOUT_MS, NULL, 0);
    return request;
}

static int refused(const char *action, rd_kafka_resp_err_t code, const char *detail, Error *error) {
    return error_set(error, -EPERM, "Kafka refused to %s: %s", action,
                     detail ? detail : rd_kafka_err2str(code));
}

static int request_wait(AdminRequest *request, const char *action, Error *error) {
    request->reply = rd_kafka_queue_poll(request->queue, -1);
    rd_kafka_resp_err_t code = rd_kafka_event_error(request->reply);
    if (code == RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE)
        return refused(action, code, NULL, error);
    return code ? kafka_error(request->client, code, action, error) : 0;
}

static void request_end_at_exit(AdminRequest *request) {
    rd_kafka_event_destroy(request->reply);
    rd_kafka_queue_destroy(request->queue);
    rd_kafka_AdminOptions_destroy(request->options);
}

int admin_count_brokers(rd_kafka_t *client, Error *error) {
    const rd_kafka_metadata_t *metadata;
    rd_kafka_resp_err_t code = rd_kafka_metadata(client, 0, NULL, &metadata, KAFKA_TIMEOUT_MS);
    if (code)
        return kafka_error(client, code, "list the brokers", error);
    int count = metadata->broker_cnt;
    rd_kafka_metadata_destroy(metadata);
    return count;
}

DEFINE_AUTO(rd_kafka_topic_t, rd_kafka_topic_destroy)

int admin_count_replicas(rd_kafka_t *client, const char *topic, Error *error) {
    AUTO(free) char *action = xasprintf("describe %s", topic);
    AUTO(rd_kafka_topic_destroy) rd_kafka_topic_t *handle = rd_kafka_topic_new(client, topic, NULL);
    const rd_kafka_metadata_t *metadata;
    rd_kafka_resp_err_t code =
        handle ? rd_kafka_metadata(client, 0, handle, &metadata, KAFKA_TIMEOUT_MS)
               : rd_kafka_last_error();
    if (!handle || code)
        return kafka_error(client, code, action, error);
    int fewest = INT_MAX;
    for (int i = 0; metadata->topic_cnt == 1 && i < metadata->topics[0].partition_cnt; i++)
        fewest = MIN(fewest, metadata->topics[0].partitions[i].replica_cnt);
    rd_kafka_metadata_destroy(metadata);
    return fewest < INT_MAX ? fewest
                            : kafka_error(client, RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC, action, error);
}

int admin_create_topic(rd_kafka_t *client, NewTopic topic, bool only_ask, Error *error) {
    AUTO(free) char *action = xasprintf("create %s", topic.name);
    char problem[256];
    rd_kafka_NewTopic_t *wanted = rd_kafka_NewTopic_new(topic.name, topic.partitions,
                                                        topic.replication, problem, sizeof problem);
    if (!wanted)
        return refused(action, 0, problem, error);
    FOR_EACH (pair, topic.config)
        rd_kafka_NewTopic_set_config(wanted, pair->name, pair->value);
    AUTO(request_end) AdminRequest request = request_begin(client, RD_KAFKA_ADMIN_OP_CREATETOPICS);
    rd_kafka_AdminOptions_set_validate_only(request.options, only_ask, NULL, 0);
    rd_kafka_CreateTopics(client, &wanted, 1, request.options, request.queue);
    rd_kafka_NewTopic_destroy(wanted);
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

int admin_grow_topic(rd_kafka_t *client, const char *topic, int partitions, Error *error) {
    AUTO(free) char *action = xasprintf("add partitions to %s", topic);
    char problem[256];
    rd_kafka_NewPartitions_t *growth =
        rd_kafka_NewPartitions_new(topic, (size_t)partitions, problem, sizeof problem);
    if (!growth)
        return refused(action, 0, problem, error);
    AUTO(request_end)
    AdminRequest request = request_begin(client, RD_KAFKA_ADMIN_OP_CREATEPARTITIONS);
    rd_kafka_CreatePartitions(client, &growth, 1, request.options, request.queue);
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

int admin_read_config(rd_kafka_t *client, const char *topic, Arena *arena, AdminConfig *config,
                      Error *error) {
    const char *action = arena_printf(arena, "describe %s", topic);
    rd_kafka_ConfigResource_t *resource =
        rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic);
    AUTO(request_end)
    AdminRequest request = request_begin(client, RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS);
    rd_kafka_DescribeConfigs(client, &resource, 1, request.options, request.queue);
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

int admin_write_config(rd_kafka_t *client, const char *topic, Pairs own, Error *error) {
    AUTO(free) char *action = xasprintf("configure %s", topic);
    rd_kafka_ConfigResource_t *resource =
        rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic);
    FOR_EACH (pair, own)
        if (pairs_find(own, pair->name) == pair->value)
            rd_kafka_ConfigResource_set_config(resource, pair->name, pair->value);
    AUTO(request_end) AdminRequest request = request_begin(client, RD_KAFKA_ADMIN_OP_ALTERCONFIGS);
    rd_kafka_AlterConfigs(client, &resource, 1, request.options, request.queue);
    rd_kafka_ConfigResource_destroy(resource);
    int r = request_wait(&request, action, error);
    if (r < 0)
        return r;
    size_t count;
    return check_resource(rd_kafka_AlterConfigs_result_resources(
                              rd_kafka_event_AlterConfigs_result(request.reply), &count)[0],
                          action, error);
}
