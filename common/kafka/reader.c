#include "common/kafka/reader.h"

#include "common/base/clock.h"

enum {
    GROWTH_CHECK_EVERY_MS = 5000, /* How often to look for new partitions. */
    GROWTH_CHECK_WAIT_MS = 250,
    /* A frugal reader's queue is full at twice this, where each record counts for some more. */
    HALF_QUEUE_BYTES = 4 << 20,
    RECORD_EXTRA_BYTES = 800,
};

typedef struct ReadPartition {
    int32_t number;
    bool reached_end;
} ReadPartition;

/* This uses librdkafka's simple consumer, which alone needs no group and no coordinator. */
struct Reader {
    rd_kafka_t *client;
    rd_kafka_topic_t *topic;
    rd_kafka_queue_t *queue;
    rd_kafka_message_t *message;
    Arena arena;
    LIST(ReadPartition) partitions;
    size_t behind; /* Partitions that have not reached their end. */
    bool whole_topic;
    int64_t growth_check_ms;
    size_t scanned_bytes; /* Since the queue was last empty. */
};

/*
 * A fetch returns as soon as there is a record. But an end is reported, and a partition joins in,
 * only when the fetch in progress returns, so that must not wait long.
 */
static const Pair short_wait = {"fetch.wait.max.ms", "20"};

int reader_new_with(const Settings *settings, const Pair *defaults, Reader **reader, Error *error) {
    static const Pair fixed[] = {{"enable.partition.eof", "true"}, {0}};
    rd_kafka_conf_t *config = NULL;
    int r = kafka_config_new(settings, RD_KAFKA_CONSUMER, defaults, fixed, &config, error);
    if (r < 0)
        return r;
    rd_kafka_conf_set(config, "group.id", NULL, NULL, 0);
    AUTO(reader_free) Reader *made = xcalloc(1, sizeof *made);
    r = kafka_client_new(RD_KAFKA_CONSUMER, config, &made->client, error);
    if (r == 0)
        *reader = TAKE(made);
    return r;
}

int reader_new(const Settings *settings, Reader **reader, Error *error) {
    return reader_new_with(settings, (const Pair[]){short_wait, {0}}, reader, error);
}

int reader_new_frugal(const Settings *settings, Reader **reader, Error *error) {
    /* A fetch is counted compressed, and unpacks to a hundred times that. Large records still come.
     */
    const Pair defaults[] = {short_wait,
                             {"fetch.message.max.bytes", "32768"},
                             {"queued.min.messages", "10000"},
                             {"queued.max.messages.kbytes", "8192"},
                             {0}};
    return reader_new_with(settings, defaults, reader, error);
}

static void drop_message(Reader *reader) {
    if (reader->message)
        rd_kafka_message_destroy(TAKE(reader->message));
}

void reader_stop(Reader *reader) {
    drop_message(reader);
    FOR_EACH (partition, reader->partitions)
        rd_kafka_consume_stop(reader->topic, partition->number);
    if (reader->queue)
        rd_kafka_queue_destroy(reader->queue);
    if (reader->topic)
        rd_kafka_topic_destroy(reader->topic);
    arena_clear(&reader->arena);
    *reader = (Reader){.client = reader->client};
}

void reader_free(Reader *reader) {
    if (!reader)
        return;
    reader_stop(reader);
    if (reader->client)
        rd_kafka_destroy(reader->client);
    free(reader);
}

rd_kafka_t *reader_client(Reader *reader) {
    return reader->client;
}

static int read_error(Reader *reader, rd_kafka_resp_err_t code, Error *error) {
    AUTO(free)
    char *action =
        xasprintf("read %s", reader->topic ? rd_kafka_topic_name(reader->topic) : "Kafka");
    return kafka_error(reader->client, code, action, error);
}

/* Returns the topic's partition count. */
static int open_topic(Reader *reader, const char *topic, Error *error) {
    reader_stop(reader);
    reader->queue = rd_kafka_queue_new(reader->client);
    reader->topic = rd_kafka_topic_new(reader->client, topic, NULL);
    if (!reader->topic)
        return read_error(reader, rd_kafka_last_error(), error);
    return topic_partition_count(reader->client, topic, error);
}

static int add_partition(Reader *reader, int32_t number, int64_t offset, Error *error) {
    if (rd_kafka_consume_start_queue(reader->topic, number, offset, reader->queue) < 0)
        return read_error(reader, rd_kafka_last_error(), error);
    LIST_ADD(&reader->arena, &reader->partitions)->number = number;
    reader->behind++;
    return 0;
}

static int add_partitions(Reader *reader, int count, Offsets from, Error *error) {
    reader->growth_check_ms = clock_steady_ms() + GROWTH_CHECK_EVERY_MS;
    for (int i = (int)reader->partitions.count; i < count; i++) {
        int64_t offset =
            from.items && (size_t)i < from.count ? from.items[i] : RD_KAFKA_OFFSET_BEGINNING;
        int r = add_partition(reader, i, offset, error);
        if (r < 0)
            return r;
    }
    return 0;
}

int reader_start(Reader *reader, const char *topic, Offsets from, Error *error) {
    int count = open_topic(reader, topic, error);
    if (count < 0)
        return count;
    reader->whole_topic = true;
    return add_partitions(reader, count, from, error);
}

int reader_start_partition(Reader *reader, const char *topic, int32_t partition, int64_t offset,
                           Error *error) {
    int count = open_topic(reader, topic, error);
    if (count < 0)
        return count;
    if (partition < 0 || partition >= count)
        return error_set(error, -ENOENT, "%s has no partition %d", topic, partition);
    return add_partition(reader, partition, offset, error);
}

static int follow_growth(Reader *reader, Error *error) {
    if (!reader->whole_topic || clock_steady_ms() < reader->growth_check_ms)
        return 0;
    rd_kafka_poll(reader->client, 0); /* Connection errors would pile up otherwise. */
    /* A failure gives a negative count, which adds nothing. */
    int count = topic_count_partitions_within(reader->client, rd_kafka_topic_name(reader->topic),
                                              GROWTH_CHECK_WAIT_MS, NULL);
    return add_partitions(reader, count, (Offsets){0}, error);
}

/* Returns whether that was the last partition to catch up. */
static bool note_end(Reader *reader, int32_t number) {
    ReadPartition *partition = &reader->partitions.items[reader->whole_topic ? number : 0];
    if (partition->reached_end)
        return false;
    partition->reached_end = true;
    return --reader->behind == 0;
}

/* The library retries all other errors by itself. */
static bool is_lasting(rd_kafka_resp_err_t code) {
    return code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
           code == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC || code == RD_KAFKA_RESP_ERR__BAD_COMPRESSION ||
           code == RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED || code == RD_KAFKA_RESP_ERR__FATAL;
}

int reader_next(Reader *reader, int timeout_ms, const rd_kafka_message_t **message, Error *error) {
    int64_t deadline_ms = timeout_ms < 0 ? INT64_MAX : clock_steady_ms() + timeout_ms;
    for (;;) {
        drop_message(reader);
        int r = follow_growth(reader, error);
        if (r < 0)
            return r;
        int64_t wait_ms = deadline_ms - clock_steady_ms();
        if (wait_ms > GROWTH_CHECK_EVERY_MS)
            wait_ms = GROWTH_CHECK_EVERY_MS;
        reader->message = rd_kafka_consume_queue(reader->queue, wait_ms > 0 ? (int)wait_ms : 0);
        if (!reader->message && clock_steady_ms() >= deadline_ms)
            return 0;
        if (!reader->message)
            continue;

        rd_kafka_resp_err_t code = reader->message->err;
        if (!code) {
            *message = reader->message;
            return 1;
        }
        if (code == RD_KAFKA_RESP_ERR__PARTITION_EOF &&
            note_end(reader, reader->message->partition))
            return 0;
        if (is_lasting(code))
            return read_error(reader, code, error);
    }
}

bool reader_caught_up(const Reader *reader) {
    return reader->behind == 0;
}

/* Once its queue has been full, librdkafka 2.0 sleeps for a second, unless it has a request to
 * send. */
static void wake_if_drained(Reader *reader) {
    if (rd_kafka_queue_length(reader->queue) > 0)
        return;
    AUTO(arena_clear) Arena arena = {0};
    if (reader->scanned_bytes >= HALF_QUEUE_BYTES)
        topic_end_offsets(reader->client, rd_kafka_topic_name(reader->topic), &arena, &(Offsets){0},
                          &(Error){0});
    reader->scanned_bytes = 0;
}

int reader_scan(Reader *reader, const rd_kafka_message_t **message, Error *error) {
    enum { SILENCES_MAX = 10 };
    for (int silences = 0; !reader_caught_up(reader); silences++) {
        if (silences == SILENCES_MAX)
            return read_error(reader, RD_KAFKA_RESP_ERR__TIMED_OUT, error);
        /* A long run of aborted records is silent too, so ask whether the cluster is there. */
        const char *topic = rd_kafka_topic_name(reader->topic);
        int r = silences > 0 ? topic_partition_count(reader->client, topic, error) : 0;
        wake_if_drained(reader);
        if (r >= 0)
            r = reader_next(reader, KAFKA_TIMEOUT_MS / 2, message, error);
        if (r > 0)
            reader->scanned_bytes += (*message)->len + RECORD_EXTRA_BYTES;
        if (r != 0)
            return r;
    }
    return 0;
}

Bytes message_header(const rd_kafka_message_t *message, const char *name) {
    rd_kafka_headers_t *headers = NULL;
    const void *value = NULL;
    size_t size = 0;
    if (rd_kafka_message_headers(message, &headers) ||
        rd_kafka_header_get_last(headers, name, &value, &size))
        return (Bytes){0};
    return (Bytes){value, size};
}

bool message_header_is(const rd_kafka_message_t *message, const char *name, const char *value) {
    Bytes found = message_header(message, name);
    return found.data && value && bytes_equal(found, bytes_of(value));
}

Bytes message_key(const rd_kafka_message_t *message) {
    return (Bytes){message->key, message->key_len};
}

Bytes message_value(const rd_kafka_message_t *message) {
    return (Bytes){message->payload, message->len};
}
