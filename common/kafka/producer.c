#include "common/kafka/producer.h"

#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/kafka/admin.h"

enum {
    FULL_QUEUE_WAIT_MS = 100,
    LIMIT_MEMORY_MS = 5000,
    ENVELOPE_BYTES = 2048, /* The key, the headers and Kafka's own framing. */
};

typedef struct TopicLimit {
    const char *topic;
    int64_t bytes; /* Negative if the broker does not tell. */
    int64_t asked_ms;
} TopicLimit;

struct Producer {
    rd_kafka_t *client;
    bool transactional;
    /* The first failed delivery since the last flush. */
    int failure;
    Error failure_cause;
    Arena arena;
    LIST(TopicLimit) limits;
    bool size_was_refused;
    int64_t newest_ms;
};

static int write_error(rd_kafka_t *client, rd_kafka_resp_err_t code, const char *topic,
                       Error *error) {
    AUTO(free) char *action = xasprintf("write to %s", topic);
    return kafka_error(client, code, action, error);
}

static void on_delivery(rd_kafka_t *client, const rd_kafka_message_t *message, void *opaque) {
    Producer *producer = opaque;
    Position *position = message->_private;
    if (position && !message->err)
        *position = (Position){message->partition, message->offset};
    if (!message->err)
        producer->newest_ms = MAX(producer->newest_ms, rd_kafka_message_timestamp(message, NULL));
    /* An abort purges the queue. The failure that led to it has been reported already. */
    bool purged = message->err == RD_KAFKA_RESP_ERR__PURGE_QUEUE ||
                  message->err == RD_KAFKA_RESP_ERR__PURGE_INFLIGHT;
    if (message->err && producer->failure == 0 && !(purged && producer->transactional))
        producer->failure = write_error(client, message->err, rd_kafka_topic_name(message->rkt),
                                        &producer->failure_cause);
}

int producer_new(const Settings *settings, const char *transactional_id, Producer **producer,
                 Error *error) {
    rd_kafka_conf_t *config = NULL;
    int r = kafka_producer_config_new(settings, transactional_id, &config, error);
    if (r < 0)
        return r;
    AUTO(producer_free) Producer *made = xcalloc(1, sizeof *made);
    made->transactional = transactional_id != NULL;
    rd_kafka_conf_set_opaque(config, made);
    rd_kafka_conf_set_dr_msg_cb(config, on_delivery);
    r = kafka_client_new(RD_KAFKA_PRODUCER, config, &made->client, error);
    if (r == 0)
        *producer = TAKE(made);
    return r;
}

void producer_free(Producer *producer) {
    if (!producer)
        return;
    if (producer->client) {
        rd_kafka_purge(producer->client, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
        rd_kafka_poll(producer->client, 0);
        rd_kafka_destroy(producer->client);
    }
    arena_clear(&producer->arena);
    free(producer);
}

rd_kafka_t *producer_client(Producer *producer) {
    return producer->client;
}

int64_t producer_newest_ms(const Producer *producer) {
    return producer->newest_ms;
}

static TopicLimit *limit_of(Producer *producer, const char *topic) {
    FOR_EACH (limit, producer->limits)
        if (text_equal(limit->topic, topic))
            return limit;
    TopicLimit *added = LIST_ADD(&producer->arena, &producer->limits);
    added->topic = arena_text(&producer->arena, topic);
    return added;
}

int producer_value_limit(Producer *producer, const char *topic, Error *error) {
    TopicLimit *limit = limit_of(producer, topic);
    if (!limit->asked_ms || clock_steady_ms() - limit->asked_ms > LIMIT_MEMORY_MS) {
        AUTO(arena_clear) Arena arena = {0};
        AdminConfig config = {0};
        int r = admin_read_config(producer->client, topic, &arena, &config, error);
        if (r < 0 && r != -EPERM)
            return r;
        limit->bytes = admin_config_number(&config, "max.message.bytes");
        limit->asked_ms = clock_steady_ms();
    }
    int64_t guess = producer->size_was_refused ? KAFKA_STOCK_RECORD_BYTES : RECORD_MAX_BYTES;
    int64_t bytes = MIN(limit->bytes < 0 ? guess : limit->bytes, RECORD_MAX_BYTES);
    bytes = MIN(bytes, kafka_property(producer->client, "message.max.bytes"));
    bytes = MIN(bytes, kafka_property(producer->client, "queue.buffering.max.kbytes") * KIB);
    return (int)MAX(bytes - ENVELOPE_BYTES, 0);
}

static rd_kafka_headers_t *headers_of(const Record *record) {
    AUTO(free) char *weight = record->weight > 0 ? xasprintf("%g", record->weight) : NULL;
    AUTO(free)
    char *most = record->max_running > 0 ? xasprintf("%lld", (long long)record->max_running) : NULL;
    const Pair all[] = {
        {HEADER_TYPE, record->type},       {HEADER_BATCH, record->batch},
        {HEADER_SESSION, record->session}, {HEADER_TENANT, record->tenant},
        {HEADER_WEIGHT, weight},           {HEADER_MAX_RUNNING, most},
    };
    rd_kafka_headers_t *headers = rd_kafka_headers_new(COUNT_OF(all));
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        if (all[i].value)
            rd_kafka_header_add(headers, all[i].name, -1, all[i].value, -1);
    }
    return headers;
}

int producer_send(Producer *producer, const Record *record, Error *error) {
    rd_kafka_headers_t *headers = headers_of(record);
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR__QUEUE_FULL;
    /* Delivery reports count toward the queue until they are served. */
    for (int wait_ms = 0; code == RD_KAFKA_RESP_ERR__QUEUE_FULL; wait_ms = FULL_QUEUE_WAIT_MS) {
        if (wait_ms > 0 && rd_kafka_outq_len(producer->client) == 0) {
            code = RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; /* It is larger than the whole queue. */
            break;
        }
        rd_kafka_poll(producer->client, wait_ms);
        code = rd_kafka_producev(producer->client, RD_KAFKA_V_TOPIC(record->topic),
                                 RD_KAFKA_V_KEY(record->key.data, record->key.size),
                                 RD_KAFKA_V_VALUE((void *)record->value.data, record->value.size),
                                 RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
                                 RD_KAFKA_V_OPAQUE(record->position), RD_KAFKA_V_HEADERS(headers),
                                 RD_KAFKA_V_END);
    }
    if (!code)
        return 0;
    rd_kafka_headers_destroy(headers);
    return write_error(producer->client, code, record->topic, error);
}

int producer_flush(Producer *producer, int timeout_ms, Error *error) {
    rd_kafka_resp_err_t code = rd_kafka_flush(producer->client, timeout_ms);
    int failure = producer->failure;
    producer->failure = 0;
    if (failure == -EMSGSIZE) {
        /* The limit may have been a guess, or out of date, so a transaction gets another try. */
        if (producer->transactional && !producer->size_was_refused)
            failure = -EAGAIN;
        producer->size_was_refused = true;
        FOR_EACH (limit, producer->limits)
            limit->asked_ms = 0;
    }
    if (failure < 0)
        return error_set(error, failure, "%s", producer->failure_cause.text);
    if (!code)
        return 0;
    kafka_error(producer->client, code, "finish sending", error);
    return -EINPROGRESS;
}
