#include "common/kafka/topics.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum { FIRST_WAIT_MS = 500, RETRY_PAUSE_US = 50000 };

static bool set_name(char *name, const char *prefix, const char *suffix) {
    int size = snprintf(name, TOPIC_NAME_MAX + 1, "%s%s", prefix, suffix);
    return *prefix && size <= TOPIC_NAME_MAX && strspn(name, NAME_CHARACTERS) == (size_t)size;
}

static int refuse_name(const char *setting, Error *error) {
    return error_set(error, -EINVAL,
                     "%s: a topic's name has 1 to %d letters, digits, dots, dashes or underscores",
                     setting, TOPIC_NAME_MAX);
}

int topics_init(Topics *topics, const Settings *settings, Error *error) {
    const char *prefix = settings->topic_prefix;
    if (!set_name(topics->jobs, prefix, ".jobs") ||
        !set_name(topics->interactive, prefix, ".jobs.interactive") ||
        !set_name(topics->results, prefix, ".results") ||
        !set_name(topics->schemas, prefix, ".schemas") ||
        !set_name(topics->batches, prefix, ".batches"))
        return refuse_name("topic-prefix", error);
    const char *audit = settings->audit_topic ? settings->audit_topic : topics->results;
    if (!set_name(topics->audit, audit, ""))
        return refuse_name("audit-topic", error);
    if (text_equal(audit, topics->jobs) || text_equal(audit, topics->interactive) ||
        text_equal(audit, topics->schemas) || text_equal(audit, topics->batches))
        return error_set(error, -EINVAL, "audit-topic: %s has another use; choose another name",
                         audit);
    return 0;
}

int topics_check(const Topics *topics, rd_kafka_t *client, Error *error) {
    const char *names[] = {topics->jobs,    topics->interactive, topics->results,
                           topics->schemas, topics->batches,     topics->audit};
    size_t count = COUNT_OF(names) - text_equal(topics->audit, topics->results);
    for (size_t i = 0; i < count; i++) {
        int r = topic_partition_count(client, names[i], error);
        if (r < 0)
            return r;
    }
    return 0;
}

static int topic_error(rd_kafka_t *client, rd_kafka_resp_err_t code, const char *topic,
                       Error *error) {
    AUTO(free) char *action = xasprintf("use %s", topic);
    return kafka_error(client, code, action, error);
}

/* Asks in ever longer waits, so that a refusal is reported early and a slow link still works. */
static rd_kafka_resp_err_t ask_metadata(rd_kafka_t *client, rd_kafka_topic_t *topic, int timeout_ms,
                                        const rd_kafka_metadata_t **metadata) {
    int64_t deadline_ms = clock_steady_ms() + timeout_ms;
    for (int64_t wait_ms = FIRST_WAIT_MS, left_ms = timeout_ms;; wait_ms *= 2) {
        rd_kafka_resp_err_t code = rd_kafka_metadata(client, 0, topic, metadata,
                                                     (int)(wait_ms < left_ms ? wait_ms : left_ms));
        left_ms = deadline_ms - clock_steady_ms();
        if (!code || left_ms <= 0 || wait_ms > timeout_ms || kafka_is_refusing())
            return code;
    }
}

int topic_count_partitions_within(rd_kafka_t *client, const char *topic, int timeout_ms,
                                  Error *error) {
    rd_kafka_topic_t *handle = rd_kafka_topic_new(client, topic, NULL);
    if (!handle)
        return topic_error(client, rd_kafka_last_error(), topic, error);
    const rd_kafka_metadata_t *metadata = NULL;
    rd_kafka_resp_err_t code = ask_metadata(client, handle, timeout_ms, &metadata);
    rd_kafka_topic_destroy(handle);
    if (code)
        return topic_error(client, code, topic, error);

    code = metadata->topic_cnt == 1 ? metadata->topics[0].err : RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC;
    int count = code ? 0 : metadata->topics[0].partition_cnt;
    rd_kafka_metadata_destroy(metadata);
    if (count == 0)
        return topic_error(client, code ? code : RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC, topic, error);
    return count;
}

int topic_partition_count(rd_kafka_t *client, const char *topic, Error *error) {
    int timeout_ms = (int)kafka_property(client, "socket.connection.setup.timeout.ms");
    return topic_count_partitions_within(client, topic, timeout_ms, error);
}

/* Asks by time, which takes every partition in one request. The time -1 means the end. */
static rd_kafka_resp_err_t query_ends(rd_kafka_t *client, const char *topic, Offsets ends) {
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new((int)ends.count);
    for (size_t i = 0; i < ends.count; i++)
        rd_kafka_topic_partition_list_add(list, topic, (int32_t)i)->offset = RD_KAFKA_OFFSET_END;
    rd_kafka_resp_err_t code = rd_kafka_offsets_for_times(client, list, KAFKA_TIMEOUT_MS);
    for (int i = 0; i < list->cnt && !code; i++) {
        code = list->elems[i].err;
        if (!code && list->elems[i].offset < 0)
            code = RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
        ends.items[list->elems[i].partition] = list->elems[i].offset;
    }
    rd_kafka_topic_partition_list_destroy(list);
    return code;
}

int topic_end_offsets(rd_kafka_t *client, const char *topic, Arena *arena, Offsets *offsets,
                      Error *error) {
    int64_t deadline_ms = clock_steady_ms() + KAFKA_TIMEOUT_MS;
    for (;;) {
        int count = topic_partition_count(client, topic, error);
        if (count < 0)
            return count;
        Offsets ends = {arena_alloc(arena, count, sizeof(int64_t)), count};
        rd_kafka_resp_err_t code = query_ends(client, topic, ends);
        if (!code) {
            *offsets = ends;
            return 0;
        }
        /* A new topic, or one whose leader is moving, fails for a moment. */
        if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED || clock_steady_ms() > deadline_ms)
            return topic_error(client, code, topic, error);
        usleep(RETRY_PAUSE_US);
    }
}

int64_t topic_time_after(rd_kafka_t *client, const char *topic, Offsets ends, int64_t least_ms) {
    enum { LEAD_MAX_MS = 1 << 30 };
    for (int64_t lead_ms = 0; lead_ms < LEAD_MAX_MS; lead_ms = 4 * lead_ms + 100) {
        rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new((int)ends.count);
        for (size_t i = 0; i < ends.count; i++)
            rd_kafka_topic_partition_list_add(list, topic, (int32_t)i)->offset = least_ms + lead_ms;
        bool failed = rd_kafka_offsets_for_times(client, list, KAFKA_TIMEOUT_MS), later = false;
        for (const rd_kafka_topic_partition_t *at = list->elems; at < list->elems + list->cnt;
             at++) {
            failed |= at->err != RD_KAFKA_RESP_ERR_NO_ERROR;
            later |= at->offset >= 0 && at->offset < ends.items[at->partition];
        }
        rd_kafka_topic_partition_list_destroy(list);
        if (failed || !later)
            return failed ? 0 : least_ms + lead_ms;
    }
    return 0;
}
