#include "common/kafka/notebook.h"

enum { CHECK_TIMEOUT_MS = 2000 };

struct Notebook {
    const Topics *topics;
    rd_kafka_t *client;
};

int notebook_new(const Settings *settings, const Topics *topics, Notebook **out, Error *error) {
    rd_kafka_conf_t *config;
    int r = kafka_config_new(settings, RD_KAFKA_CONSUMER, NULL, NULL, &config, error);
    if (r < 0)
        return r;
    AUTO(free) char *group = xasprintf("%s.notes", settings->group);
    rd_kafka_conf_set(config, "group.id", group, NULL, 0);
    rd_kafka_conf_set(config, "group.instance.id", NULL, NULL, 0);
    rd_kafka_conf_set(config, "isolation.level", "read_uncommitted", NULL, 0);
    AUTO(free) Notebook *notebook = xcalloc(1, sizeof *notebook);
    notebook->topics = topics;
    r = kafka_client_new(RD_KAFKA_CONSUMER, config, &notebook->client, error);
    if (r >= 0)
        *out = TAKE(notebook);
    return r;
}

void notebook_free(Notebook *notebook) {
    rd_kafka_destroy_flags(notebook->client, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    free(notebook);
}

rd_kafka_t *notebook_client(const Notebook *notebook) {
    return notebook->client;
}

static rd_kafka_topic_partition_t *add(PartitionList *list, const Topics *topics, Place place) {
    return rd_kafka_topic_partition_list_add(list, topics_lane(topics, place.lane),
                                             place.partition);
}

PartitionList *partition_list_of(const Topics *topics, const Mark *marks, size_t count) {
    PartitionList *list = rd_kafka_topic_partition_list_new((int)count);
    for (size_t i = 0; i < count; i++)
        add(list, topics, marks[i].place);
    return list;
}

rd_kafka_topic_partition_t *partition_list_find(PartitionList *list, const Topics *topics,
                                                Place place) {
    return rd_kafka_topic_partition_list_find(list, topics_lane(topics, place.lane),
                                              place.partition);
}

/* Notes. */

static int outcome(Notebook *notebook, rd_kafka_resp_err_t code, const PartitionList *list,
                   Error *error) {
    for (int i = 0; !code && i < list->cnt; i++)
        code = list->elems[i].err;
    if (code == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED)
        return error_set(error, -EACCES,
                         "Kafka refuses access to the workers' notes; allow Read on the consumer "
                         "group GROUP.notes, as on GROUP");
    if (code)
        kafka_error(notebook->client, code, "use the workers' notes", error);
    return code ? -EIO : 0;
}

int notebook_read(Notebook *notebook, Mark *marks, size_t count, Error *error) {
    AUTO(rd_kafka_topic_partition_list_destroy)
    PartitionList *list = partition_list_of(notebook->topics, marks, count);
    rd_kafka_resp_err_t code = rd_kafka_committed(notebook->client, list, KAFKA_TIMEOUT_MS);
    for (Mark *mark = marks; mark < marks + count; mark++) {
        const rd_kafka_topic_partition_t *found =
            partition_list_find(list, notebook->topics, mark->place);
        notes_decode(&mark->notes, (Bytes){found->metadata, found->metadata_size});
    }
    return outcome(notebook, code, list, error);
}

int notebook_write(Notebook *notebook, const Mark *marks, size_t count, Error *error) {
    AUTO(rd_kafka_topic_partition_list_destroy)
    PartitionList *list = partition_list_of(notebook->topics, marks, count);
    for (size_t i = 0; i < count; i++) {
        Buffer text = {0};
        notes_encode(&marks[i].notes, &text);
        list->elems[i].offset = marks[i].ledger.next; /* Only for tools that show a group's lag. */
        list->elems[i].metadata = text.data;          /* The list frees it. */
        list->elems[i].metadata_size = text.size;
    }
    /* rd_kafka_commit() would wait for a lost coordinator without a limit of ours. */
    rd_kafka_queue_t *queue = rd_kafka_queue_new(notebook->client);
    rd_kafka_resp_err_t code = rd_kafka_commit_queue(notebook->client, list, queue, NULL, NULL);
    rd_kafka_event_t *reply = code ? NULL : rd_kafka_queue_poll(queue, KAFKA_TIMEOUT_MS);
    if (!code)
        code = reply ? rd_kafka_event_error(reply) : RD_KAFKA_RESP_ERR__TIMED_OUT;
    int r =
        outcome(notebook, code, code ? list : rd_kafka_event_topic_partition_list(reply), error);
    rd_kafka_event_destroy(reply);
    rd_kafka_queue_destroy(queue);
    return r;
}

/* Checks. The broker finds the first record at or after a time, so no record is fetched. */

enum { FIND_END, FIND_NEWER, FIND_NEWEST, FIND_START, FIND_COUNT };

static int64_t time_to_find(int question, Witness witness) {
    if (question == FIND_START)
        return RD_KAFKA_OFFSET_BEGINNING;
    if (question == FIND_END || witness.newest_ms <= 0 || witness.newest_ms == INT64_MAX)
        return RD_KAFKA_OFFSET_END;
    return witness.newest_ms + (question == FIND_NEWER);
}

/* An offset of -1 means that there is no such record. */
static bool has_changed(const LogCheck *check, const int64_t *found) {
    int64_t last = check->witness.offset;
    if (found[FIND_END] < check->next)
        return true;
    if (time_to_find(FIND_NEWEST, check->witness) == RD_KAFKA_OFFSET_END)
        return false;
    bool has_newer = found[FIND_NEWER] >= 0 && found[FIND_NEWER] <= last;
    bool has_newest = found[FIND_NEWEST] >= 0 && found[FIND_NEWEST] <= last;
    /* Once a log's first records have expired, the newest may have been among them. */
    return found[FIND_END] <= last || has_newer || (!has_newest && found[FIND_START] == 0);
}

int notebook_check(Notebook *notebook, LogCheck *checks, size_t count) {
    AUTO(free) int64_t *found = xcalloc(count * FIND_COUNT + 1, sizeof *found);
    rd_kafka_poll(notebook->client, 0); /* Connection errors would pile up otherwise. */
    for (int question = 0; count && question < FIND_COUNT; question++) {
        AUTO(rd_kafka_topic_partition_list_destroy)
        PartitionList *list = rd_kafka_topic_partition_list_new((int)count);
        for (size_t i = 0; i < count; i++)
            add(list, notebook->topics, checks[i].place)->offset =
                time_to_find(question, checks[i].witness);
        if (rd_kafka_offsets_for_times(notebook->client, list, CHECK_TIMEOUT_MS))
            return -EIO;
        for (size_t i = 0; i < count; i++) {
            const rd_kafka_topic_partition_t *answer =
                partition_list_find(list, notebook->topics, checks[i].place);
            if (answer->err || (question == FIND_END && answer->offset < 0))
                return -EIO;
            found[i * FIND_COUNT + question] = answer->offset;
        }
    }
    for (size_t i = 0; i < count; i++)
        checks[i].changed = has_changed(&checks[i], &found[i * FIND_COUNT]);
    return 0;
}
