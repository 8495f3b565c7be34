#include "producer-cli/client/cluster/backlog.h"

#include "common/kafka/ledger.h"

DEFINE_AUTO(rd_kafka_topic_partition_list_t, rd_kafka_topic_partition_list_destroy)

static int add_partition(Cluster *cluster, const rd_kafka_topic_partition_t *committed,
                         int64_t *total, int *overrun_count, Error *error) {
    int64_t low = 0;
    int64_t high = 0;
    rd_kafka_resp_err_t code = committed->err;
    if (!code)
        code = rd_kafka_query_watermark_offsets(
            cluster->client, committed->topic, committed->partition, &low, &high, KAFKA_TIMEOUT_MS);
    if (code)
        return kafka_error(cluster->client, code, "read the backlog", error);
    Ledger ledger = {0};
    int r = ledger_decode(&ledger, committed->offset,
                          (Bytes){committed->metadata, committed->metadata_size}, error);
    if (r < 0)
        return r;
    *total += ledger_backlog(&ledger, low, high);
    *overrun_count += ledger.next > high;
    return 0;
}

static int read_lane(Cluster *cluster, rd_kafka_t *consumer, const char *topic, int64_t *total,
                     int *overrun_count, Error *error) {
    int count = topic_partition_count(cluster->client, topic, error);
    if (count < 0)
        return count;
    AUTO(rd_kafka_topic_partition_list_destroy)
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(count);
    rd_kafka_topic_partition_list_add_range(list, topic, 0, count - 1);
    rd_kafka_resp_err_t code = rd_kafka_committed(consumer, list, KAFKA_TIMEOUT_MS);
    int r = code ? kafka_error(consumer, code, "read the workers' offsets", error) : 0;
    for (int i = 0; r == 0 && i < list->cnt; i++)
        r = add_partition(cluster, &list->elems[i], total, overrun_count, error);
    return r;
}

int backlog_read(Cluster *cluster, Backlog *backlog, Error *error) {
    const Pair fixed[] = {{"group.id", cluster->settings->group}, {0}};
    rd_kafka_conf_t *config;
    AUTO(rd_kafka_destroy) rd_kafka_t *consumer = NULL;
    *backlog = (Backlog){0};
    int r = kafka_config_new(cluster->settings, RD_KAFKA_CONSUMER, NULL, fixed, &config, error);
    if (r < 0)
        return r;
    /* It reads only offsets, and read_committed would wait for a dead worker's transaction. */
    rd_kafka_conf_set(config, "isolation.level", "read_uncommitted", NULL, 0);
    if ((r = kafka_client_new(RD_KAFKA_CONSUMER, config, &consumer, error)) < 0 ||
        (r = read_lane(cluster, consumer, cluster->topics->jobs, &backlog->batch,
                       &backlog->overrun_count, error)) < 0)
        return r;
    return read_lane(cluster, consumer, cluster->topics->interactive, &backlog->interactive,
                     &backlog->overrun_count, error);
}
