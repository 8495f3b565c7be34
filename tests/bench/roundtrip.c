/*
 * usage: bench_roundtrip fleet|echo COUNT PAUSE_MS
 * Prints the microseconds from sending a `true` job to reading its committed answer. With `echo`,
 * the answer comes from a thread here that copies each record in a transaction, and does no more.
 */
#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/kafka/reader.h"
#include "common/kafka/wire.h"

enum { PATIENCE_MS = 30000 };

static Error error;

static void must(int code) {
    if (code < 0) {
        log_error("%s", error.text);
        _exit(1);
    }
}

static void must_transact(rd_kafka_error_t *failure) {
    must(failure ? error_set(&error, -EIO, "%s", rd_kafka_error_string(failure)) : 0);
}

typedef struct Client {
    Settings *settings;
    Wire *wire;
    Producer *producer;
    Reader *reader;
    bool echoed;
} Client;

static void echo_one(const Client *client, rd_kafka_t *consumer, Producer *producer,
                     const rd_kafka_message_t *message) {
    const Topics *topics = wire_topics(client->wire);
    rd_kafka_t *writer = producer_client(producer);
    rd_kafka_topic_partition_list_t *offsets = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(offsets, topics->interactive, message->partition)->offset =
        message->offset + 1;
    rd_kafka_consumer_group_metadata_t *group = rd_kafka_consumer_group_metadata(consumer);
    Record copy = {topics->results, message_key(message), message_value(message), "result"};
    must_transact(rd_kafka_begin_transaction(writer));
    must(producer_send(producer, &copy, &error));
    must_transact(rd_kafka_send_offsets_to_transaction(writer, offsets, group, PATIENCE_MS));
    must_transact(rd_kafka_commit_transaction(writer, PATIENCE_MS));
    rd_kafka_consumer_group_metadata_destroy(group);
    rd_kafka_topic_partition_list_destroy(offsets);
}

_Noreturn static void *echo(void *context) {
    const Client *client = context;
    const Pair group[] = {{"group.id", client->settings->group}, {0}};
    rd_kafka_conf_t *config = NULL;
    rd_kafka_t *consumer = NULL;
    Producer *producer = NULL;
    must(kafka_config_new(client->settings, RD_KAFKA_CONSUMER, NULL, group, &config, &error));
    must(kafka_client_new(RD_KAFKA_CONSUMER, config, &consumer, &error));
    must(producer_new(client->settings, client->settings->group, &producer, &error));
    must_transact(rd_kafka_init_transactions(producer_client(producer), PATIENCE_MS));
    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(topics, wire_topics(client->wire)->interactive, -1);
    rd_kafka_poll_set_consumer(consumer);
    rd_kafka_subscribe(consumer, topics);
    for (;;) {
        rd_kafka_message_t *message = rd_kafka_consumer_poll(consumer, -1);
        if (message && !message->err)
            echo_one(client, consumer, producer, message);
        if (message)
            rd_kafka_message_destroy(message);
    }
}

static void measure(const Client *client) {
    AUTO(arena_clear) Arena arena = {0};
    RandomId id = random_id();
    const Job job = {.id = id.hex,
                     .batch = "b",
                     .argv = {(const char *[]){"true"}, 1},
                     .lane = LANE_INTERACTIVE};
    int64_t started_us = clock_steady_us();
    Record record;
    must(wire_encode_job(client->wire, &job, &arena, &record, &error));
    must(producer_send(client->producer, &record, &error));
    const rd_kafka_message_t *answer = NULL;
    while (!answer || !bytes_equal(message_key(answer), record.key) ||
           !message_header_is(answer, HEADER_TYPE, "result")) {
        answer = NULL;
        must(reader_next(client->reader, PATIENCE_MS, &answer, &error));
        if (clock_steady_us() - started_us > PATIENCE_MS * INT64_C(1000))
            must(error_set(&error, -ETIMEDOUT, "no answer"));
    }
    AUTO(result_free) Result *result = NULL;
    if (!client->echoed)
        must(wire_decode_result(client->wire, message_value(answer), WIRE_WAIT, &result, &error));
    printf("%" PRId64 "\n", clock_steady_us() - started_us);
    if (result ? result->run.status != STATUS_OK
               : !bytes_equal(message_value(answer), record.value))
        must(error_set(&error, -EIO, "a wrong answer"));
    must(producer_flush(client->producer, PATIENCE_MS, &error));
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    Client client = {.settings = settings_new(), .echoed = strcmp(argv[1], "echo") == 0};
    must(settings_finish(client.settings, &error));
    must(wire_new(client.settings, &client.wire, &error));
    must(producer_new(client.settings, NULL, &client.producer, &error));
    must(wire_announce(client.wire, WIRE_WRITES_JOBS, client.producer, &error));
    must(reader_new(client.settings, &client.reader, &error));

    Arena arena = {0};
    Offsets ends;
    const char *results = wire_topics(client.wire)->results;
    must(topic_end_offsets(reader_client(client.reader), results, &arena, &ends, &error));
    must(reader_start(client.reader, results, ends, &error));
    pthread_t thread;
    if (client.echoed && pthread_create(&thread, NULL, echo, &client) != 0)
        abort();
    for (long left = strtol(argv[2], NULL, 10); left > 0; left--) {
        usleep((useconds_t)strtol(argv[3], NULL, 10) * 1000);
        measure(&client);
    }
    fflush(stdout);
    _exit(0); /* The echo thread is still inside librdkafka. */
}
