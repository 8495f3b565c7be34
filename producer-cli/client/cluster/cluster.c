#include "producer-cli/client/cluster/cluster.h"

#include <sys/param.h>

#include "common/base/clock.h"
#include "common/kafka/cancellation.h"
#include "common/redis/board.h"

enum { GROUP_TIMEOUT_MS = 2000 };

static int make(Cluster **out, const Settings *settings, bool scans, Error *error) {
    AUTO(cluster_free) Cluster *cluster = xcalloc(1, sizeof *cluster);
    cluster->settings = settings;
    int r;
    if ((r = wire_new(settings, &cluster->wire, error)) < 0 ||
        (r = redis_new(settings->redis, &cluster->redis, error)) < 0 ||
        (r = producer_new(settings, NULL, &cluster->producer, error)) < 0 ||
        (r = (scans ? reader_new_frugal : reader_new)(settings, &cluster->reader, error)) < 0)
        return r;
    cluster->topics = wire_topics(cluster->wire);
    cluster->client = producer_client(cluster->producer);
    *out = TAKE(cluster);
    return 0;
}

static int make_and_check(Cluster **out, const Settings *settings, bool scans, Error *error) {
    AUTO(cluster_free) Cluster *cluster = NULL;
    int r = make(&cluster, settings, scans, error);
    if (r < 0 || (r = topics_check(cluster->topics, cluster->client, error)) < 0)
        return r;
    *out = TAKE(cluster);
    return 0;
}

int cluster_new(Cluster **out, const Settings *settings, Error *error) {
    return make(out, settings, false, error);
}

int cluster_open(Cluster **out, const Settings *settings, Error *error) {
    return make_and_check(out, settings, false, error);
}

int cluster_open_for_scans(Cluster **out, const Settings *settings, Error *error) {
    return make_and_check(out, settings, true, error);
}

void cluster_free(Cluster *cluster) {
    if (cluster->reader)
        reader_free(cluster->reader);
    if (cluster->producer)
        producer_free(cluster->producer);
    if (cluster->redis)
        redis_free(cluster->redis);
    if (cluster->wire)
        wire_free(cluster->wire);
    free(cluster);
}

int cluster_cancel(Cluster *cluster, const char *batch, const char *id, Source only, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    Cancellation cancellation = {batch, id};
    const char *lanes[] = {cluster->topics->jobs, cluster->topics->interactive};
    /* One record is ours, so Kafka has told us its time. */
    cancellation.before_ms = only.topic ? producer_newest_ms(cluster->producer) + 1 : 1;
    if (only.topic)
        *LIST_ADD(&arena, &cancellation.ends) =
            (Source){only.topic, only.partition, only.offset + 1};
    for (size_t lane = 0; !only.topic && lane < COUNT_OF(lanes); lane++) {
        Offsets offsets = {0};
        int r = topic_end_offsets(cluster->client, lanes[lane], &arena, &offsets, error);
        if (r < 0)
            return r;
        if (cancellation.before_ms)
            cancellation.before_ms =
                topic_time_after(cluster->client, lanes[lane], offsets,
                                 MAX(cancellation.before_ms, clock_epoch_ms() + 1));
        for (size_t i = 0; i < offsets.count; i++)
            *LIST_ADD(&arena, &cancellation.ends) =
                (Source){lanes[lane], (int64_t)i, offsets.items[i]};
    }
    /* Kafka keeps it, and Redis tells the workers. Single records come by the thousand. */
    int r = cancellation_send(cluster->producer, cluster->topics, &cancellation, error);
    if (r < 0 ||
        (!only.topic && (r = producer_flush(cluster->producer, KAFKA_TIMEOUT_MS, error)) < 0))
        return r;
    return board_cancel(cluster->redis, cluster->settings->topic_prefix, batch, id,
                        cancellation.ends.items, cancellation.ends.count, cancellation.before_ms,
                        error);
}

int cluster_count_workers(Cluster *cluster, Error *error) {
    const struct rd_kafka_group_list *list = NULL;
    rd_kafka_resp_err_t code =
        rd_kafka_list_groups(cluster->client, cluster->settings->group, &list, GROUP_TIMEOUT_MS);
    int members = 0;
    for (int i = 0; !code && i < list->group_cnt; i++) {
        code = list->groups[i].err;
        members += list->groups[i].member_cnt;
    }
    if (list)
        rd_kafka_group_list_destroy(list);
    return code ? kafka_error(cluster->client, code, "list the workers", error) : members;
}
